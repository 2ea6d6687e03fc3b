"""hypotest sae"""

from __future__ import annotations

import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from hypotest.cli import options
from hypotest.cli.options import count
from hypotest.core.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.sae import Example

app = typer.Typer(help="Train a small SAE or transcoder, or list its features for a task.", rich_markup_mode=None)

TRAINING_ROWS, FEATURE_ROWS = 512, 64
BEFORE, AFTER = 64, 16  # characters shown around an example's token
SITES = "resid8, resid8.mid, m8, m8.neurons, a8, a8.z or a8.h3, with an optional position such as @END."
MLPS = "With --transcoder: m8, m8,m9, m8-m11 or all, which is the default."


@app.command()
@options.command
def train(
    site: Annotated[str | None, Argument(metavar="SITE", help=f"{SITES} {MLPS}")] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    task: options.TaskName = None,
    text: Annotated[Path | None, Option(metavar="FILE", help="Train on a text file, not on a task.")] = None,
    transcoder: Annotated[bool, Option("--transcoder", help="Train transcoders for MLPs, not an SAE.")] = False,
    skip: Annotated[bool, Option("--skip", help="Give the transcoders a linear skip connection.")] = False,
    architecture: Annotated[
        str | None, Option(metavar="NAME", help="For an SAE: topk (the default), standard, jumprelu or gated.")
    ] = None,
    sparsity: Annotated[
        list[str] | None, Option(metavar="A,B", help="k (default 32), or a penalty's weight (default 1).")
    ] = None,
    features: Annotated[int, count("How many features each has.")] = 1024,
    steps: Annotated[int | None, count("Steps of 256 tokens. Default: 400, or 200 for transcoders.")] = None,
    limit: Annotated[int | None, count("Exploration rows to use. Default: all of a file's, or 512.")] = None,
    all_rows: options.AllRows = False,
    tokens: Annotated[int, count("For --text: how many of its tokens to use.")] = 16384,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Also copy the result to this new folder.")] = None,
    seed: Annotated[int, count("The seed for the first weights and the batches.", 0)] = 0,
    as_json: options.Json = False,
    model: options.Model = options.GPT2,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    device: options.Device = None,
    memory: options.Memory = None,
    plugins: options.Plugins = None,
    join: options.Join = " ",
    bos: options.Bos = True,
) -> None:
    """Train a small SAE or transcoders for each sparsity, and show fidelity against L0 on held-out rows."""
    from hypotest.core.outputs import check_new

    if [prompts, task, text].count(None) != 2:
        raise InputError("give one of --prompts FILE, --task NAME and --text FILE.")
    if transcoder and architecture:
        raise InputError("--architecture is for SAEs. Transcoders are trained with batch top-k, and saved as JumpReLU.")
    if not transcoder and (skip or site is None):
        raise InputError("--skip is for --transcoder." if skip else "name the SAE's SITE, such as resid8.")
    layers, at = _mlps(site or "all") if transcoder else (None, None)
    options.columns_of(columns, prompts)
    if out is not None:
        check_new(out)
    try:
        levels: list[float | None] = [float(part) for entry in sparsity or () for part in entry.split(",")]
    except ValueError:
        raise InputError(f"--sparsity takes numbers, such as 16,32,64, not {','.join(sparsity or ())!r}.") from None

    from hypotest.analysis import sae as saes
    from hypotest.lab.lab import Lab

    with options.quiet_stdout():
        settings: dict[str, Any] = options.lab_options(revision, dtype, backend, device, memory) | {
            "plugins": plugins or ()
        }
        if text is None:
            given = options.task_of(prompts, task, join, bos, columns=columns)
            rows = options.rows_to_read(given, limit, TRAINING_ROWS, all_rows)
            lab = Lab(model, rows, metric="log_probability" if rows.has_answer else "negative_kl", **settings)
        else:
            lab = saes.text_lab(model, text, tokens, bos, **settings)
        chosen = {"architecture": architecture, "features": features, "steps": steps, "seed": seed}
        recipe: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
        if transcoder:
            fits = saes.train_transcoders(lab, layers, levels or [None], at=at, skip=skip, **recipe)
        else:
            fits = saes.train(lab, str(site), levels or [None], **recipe)

    if text is None:
        options.note_reading(rows.rows)
    folders = {fit.sparsity: fit.folder for fit in fits}
    if out is not None:
        folders = {level: _copied(f, out / (f"{level:g}" * (len(folders) > 1))) for level, f in folders.items()}
    found = [
        {"site": str(fit.site), "sparsity": fit.sparsity, **asdict(fit.fidelity), "folder": str(folders[fit.sparsity])}
        for fit in fits
    ]
    first = 0 if transcoder else 1
    cells = ["{site}", "{sparsity:g}", "{l0:.1f}", "{explained_variance:.3f}", "{loss_recovered:.3f}", "{folder}"]
    headers = ["site", ">sparsity", ">L0", ">explained variance", ">loss recovered", "folder"]
    lines = [[cell.format(**line) for cell in cells[first:]] for line in found]
    _show(headers[first:], lines, {"transcoders" if transcoder else "saes": found}, as_json)


@app.command()
@options.command
def features(
    site: Annotated[str, Argument(metavar="SITE", help=SITES)],
    sae: Annotated[str | None, Option(metavar="NAME", help="An SAE's folder, or the name of a release.")] = None,
    transcoder: Annotated[str | None, Option(metavar="NAME", help="A folder of transcoders, or a hub name.")] = None,
    sae_id: Annotated[str | None, Option("--id", metavar="ID", help="Which SAE of the release.")] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    task: options.TaskName = None,
    limit: Annotated[int | None, count("Exploration rows to use. Default: 64.")] = None,
    all_rows: options.AllRows = False,
    top: Annotated[int, count("How many features to show.")] = 10,
    examples: Annotated[int, count("How many examples of each.", 0)] = 2,
    insist: Annotated[bool, Option("--insist", help="Use one that was trained on another model or setup.")] = False,
    as_json: options.Json = False,
    model: options.Model = options.GPT2,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    device: options.Device = None,
    memory: options.Memory = None,
    plugins: options.Plugins = None,
    join: options.Join = " ",
    bos: options.Bos = True,
    metric: options.MetricName = None,
) -> None:
    """List the features whose removal moves the task's metric most. A listing suggests, and is never a verdict."""
    if (sae is None) == (transcoder is None) or (sae_id and sae is None):
        raise InputError("give either --sae NAME, with --id for a release, or --transcoder NAME.")
    given = options.task_of(prompts, task, join, bos, metric, columns)
    rows = options.rows_to_read(given, limit or FEATURE_ROWS, FEATURE_ROWS, all_rows)

    from hypotest.analysis import sae as saes
    from hypotest.lab.lab import Lab

    with options.quiet_stdout():
        lab = Lab(model, rows, plugins=plugins or (), **options.lab_options(revision, dtype, backend, device, memory))
        attached: saes.Dictionary
        if sae is None:
            attached = saes.attach_transcoder(lab, transcoder, site, insist=insist)
        else:
            attached = saes.attach(lab, sae if sae_id is None else saes.Release(sae, sae_id), site, insist=insist)
        centred = getattr(attached, "centred", False)
        found, fidelity = saes.candidates(attached, top, examples), saes.fidelity(attached.at(None), lab)

    options.note_reading(rows.rows)
    lines = []
    for one in found:
        texts = "\n".join(map(_excerpt, one.examples))
        corrupt = "" if one.corrupt is None else f"{one.corrupt:.0%}"
        lines.append([str(one.feature), f"{one.effect:+.2f}", f"{one.clean:.0%}", corrupt, texts])
    unit = "as a share of the gap" if rows.has_corrupt else "in the metric's units"
    notes = [
        f"The effect is the drop when the feature is zeroed, {unit}." if found else "No feature fires.",
        f"On all tokens: explained variance {fidelity.explained_variance:.3f}, L0 {fidelity.l0:.1f}, loss recovered "
        f"{fidelity.loss_recovered:.3f}. The input is {'' if centred else 'not '}centred.",
    ]
    data = {"features": found, **asdict(fidelity), "centred": centred, "rows": len(rows)}
    _show([">feature", ">effect", ">fires on clean", ">on corrupt", "top examples"], lines, data, as_json, notes)


def _mlps(text: str) -> tuple[list[int] | None, str | None]:
    """`m8,m10-m11@END` as its layers and its position. `all` gives None."""
    names, _, at = text.partition("@")
    if names.strip() == "all":
        return None, at or None
    layers: list[int] = []
    for item in names.split(","):
        if not (match := re.fullmatch(r"m(\d{1,3})(?:-m?(\d{1,3}))?", item.strip())) or (
            int(match[2] or match[1]) < int(match[1])
        ):
            raise InputError(f"transcoders stand in for MLPs. Write m8, m8,m9, m8-m11 or all, not {item!r}.")
        layers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return layers, at or None


def _excerpt(example: Example) -> str:
    before = "..." * (len(example.before) > BEFORE) + example.before[-BEFORE:]
    after = example.after[:AFTER] + "..." * (len(example.after) > AFTER)
    return f"{example.activation:.1f}  {before}[{example.token}]{after}".replace("\n", "\\n")


def _copied(folder: Path, target: Path) -> Path:
    try:
        return shutil.copytree(folder, target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}. The result is in {folder}.") from error


def _show(headers: list[str], lines: list[list[str]], data: Any, as_json: bool, notes: Any = ()) -> None:
    from pydantic_core import to_json

    from hypotest.core import terminal

    table = terminal.table(*headers)
    for line in lines:
        table.add_row(*map(terminal.text, line))
    terminal.console(stderr=as_json).print(table, *(terminal.text(note, "dim") for note in notes), sep="\n")
    if as_json:
        print(to_json(data, inf_nan_mode="null").decode())
