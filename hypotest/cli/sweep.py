"""hypotest sweep"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hypotest.cli import options, steering, targets
from hypotest.cli.options import count
from hypotest.cli.sweep_kinds import KINDS, LISTING, instrument_of
from hypotest.core.errors import InputError, choose

BUILT_IN_ROWS, PROBE_ROWS = 32, 128


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def _listed(entries: list[str] | None) -> list[str] | None:
    return [part.strip() for entry in entries for part in entry.split(",")] if entries else None


def _numbers(entries: list[str] | None) -> list[float | str] | None:
    """What is not a number is left for the instrument to refuse."""

    def number(part: str) -> float | str:
        with suppress(ValueError):
            return int(part) if part.isdecimal() else float(part)
        return part

    return list(map(number, _listed(entries) or ())) or None


def sweep(
    kind: Annotated[str, Argument(metavar="KIND", help="One of the kinds above.")],
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    task: options.TaskName = None,
    sentence: Annotated[
        str | None, _text("TEXT", "lens-tokens, pattern, qk, ov, features: read this, not a task.")
    ] = None,
    limit: Annotated[
        int | None, count("Exploration rows to use. Default: all of a file's, or 32 (probes: 128).")
    ] = None,
    all_rows: options.AllRows = False,
    at: Annotated[str | None, _text("POSITION", "Patching and attribution: default all. probes: END.")] = None,
    positions: Annotated[list[str] | None, _text("A,B", "positions, stream, nodes, knockout-layers.")] = None,
    by_position: Annotated[bool, Option("--by-position", help="nodes: one estimate for each position.")] = False,
    sites: Annotated[list[str] | None, _text("A,B", "positions: what to patch. Default: every head.")] = None,
    direction: Annotated[str | None, _text("NAME", "denoise or noise. Default: denoise (paths: noise).")] = None,
    receivers: Annotated[list[str] | None, _text("A,B", "paths: sites such as a9.h9@END. Default: logits.")] = None,
    into: Annotated[str | None, _text("PORTS", "paths: default qkv. composition: q, k (default) or v.")] = None,
    through_mlps: Annotated[bool | None, Option(help="paths: let MLPs carry the change. Default: yes.")] = None,
    steps: Annotated[int | None, count("Attribution: integrated gradients. fit-lens: default 100.", 0)] = None,
    verify: Annotated[int | None, count("Attribution: how many to patch exactly. Default: 15.", 0)] = None,
    layers: Annotated[list[str] | None, _text("A,B", "neurons, steering, features: the layers.")] = None,
    doses: Annotated[list[str] | None, _text("A,B", "steering: multiples of the direction.")] = None,
    hypothesis: Annotated[
        str | None, _text("FILE[::NAME]", "steering: use its model, task, metric, direction.")
    ] = None,
    vector: Annotated[Path | None, _text("FILE", "steering: a direction, as .gguf or .pt.")] = None,
    positive: Annotated[Path | None, _text("FILE", "steering: texts to fit a direction on, one a line.")] = None,
    negative: Annotated[Path | None, _text("FILE", "steering: the texts of the other side.")] = None,
    contains: Annotated[list[str] | None, _text("TEXT", "Score generated text: 1 if it holds any of these.")] = None,
    max_new_tokens: Annotated[int | None, count("With --contains. Default: 32.")] = None,
    chat: Annotated[bool, Option("--chat", help="For --prompts: each prompt is a user's message.")] = False,
    transcoder: targets.Transcoder = None,
    insist: targets.Insist = False,
    max_features: Annotated[int | None, count("features: how many to trace. Default: 7,500 (a task: 128).")] = None,
    node_threshold: Annotated[float | None, _text("SHARE", "features: influence to keep. Default: 0.8.")] = None,
    edge_threshold: Annotated[float | None, _text("SHARE", "features: the same for edges. Default: 0.98.")] = None,
    graph: Annotated[str | None, _text("FILE", "features: write the graph as circuit-tracer's JSON.")] = None,
    subject: Annotated[str | None, _text("POSITION", "trace: the tokens to add noise to.")] = None,
    restore: Annotated[str | None, _text("NAME", "trace: stream (the default), mlp or attention.")] = None,
    noise: Annotated[float | None, _text("SCALE", "trace: in standard deviations. Default: 3.")] = None,
    samples: Annotated[int | None, count("trace: draws of noise for each prompt. Default: 10 in all.")] = None,
    window: Annotated[int | None, count("trace, knockout-layers: layers at once. Default: about a fifth.")] = None,
    on: Annotated[
        str | None, _text("COLUMN", "logits, lenses, pattern, attention, steering: clean or corrupt.")
    ] = None,
    lens: Annotated[str | None, _text("FOLDER", "A tuned lens, in the tuned-lens library's format.")] = None,
    text: Annotated[str | None, _text("FILE", "fit-lens: the text to fit on.")] = None,
    label: Annotated[str | None, _text("COLUMN", "probes: what to predict. Default: clean or corrupt.")] = None,
    head: Annotated[str | None, _text("SITE", "pattern, qk, ov, composition: a head such as a9.h9.")] = None,
    bare: Annotated[bool, Option("--bare", help="qk, ov, copying: read embeddings without the first MLP.")] = False,
    row: Annotated[int | None, count("lens-tokens, pattern, features: the task's row, from 0.", 0)] = None,
    query: Annotated[str | None, _text("POSITION", "attention, knockouts: where from. Default: END.")] = None,
    key: Annotated[str | None, _text("POSITION", "attention, knockout: where to.")] = None,
    sequences: Annotated[int | None, count("Head scores: how many random sequences. Default: 8.")] = None,
    length: Annotated[int | None, count("Head scores: tokens before the repeat. Default: 24.", 2)] = None,
    top: Annotated[int, count("How many of a ranking to show.")] = 15,
    picture: Annotated[Path | None, _text("FILE", "An .svg, .pdf or .png. Default: in .hypotest/sweeps.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
    seed: Annotated[int, count("The seed for random tokens, folds, shuffles and fitting.", 0)] = 0,
    model: options.Model = None,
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
    """Read a model with one instrument, to find a hypothesis. A reading suggests, and is never a verdict."""
    model = model or (None if hypothesis else options.GPT2)
    choose("kind", kind := kind.replace("_", "-"), KINDS)
    offered = {
        **{"at": at, "positions": _listed(positions), "by_position": by_position or None, "sites": _listed(sites)},
        **{"direction": direction, "receivers": _listed(receivers), "into": into, "through_mlps": through_mlps},
        **{"steps": steps, "verify": verify, "on": on, "lens": lens, "text": text, "label": label, "head": head},
        **{"row": row, "query": query, "key": key, "sequences": sequences, "length": length, "bare": bare or None},
        **{"layers": _numbers(layers), "subject": subject, "restore": restore, "noise": noise, "samples": samples},
        **{"window": window, "doses": _numbers(doses), "transcoder": transcoder, "insist": insist or None},
        **{"max_features": max_features, "node_threshold": node_threshold, "edge_threshold": edge_threshold},
        **{"graph": graph},
    }
    if kind != "steering" and (hypothesis or vector or positive or negative):
        raise InputError("--hypothesis, --vector, --positive and --negative go with sweep steering.")
    if max_new_tokens and not contains:
        raise InputError("--max-new-tokens goes with --contains.")
    if contains and (metric or KINDS[kind].reads != "pairs"):
        raise InputError(f"--contains is a metric, so it does not go with {'--metric' if metric else f'sweep {kind}'}.")
    own = {"--prompts": prompts, "--task": task, "--vector": vector, "--positive": positive, "--metric": metric}
    stated = steering.hypothesis_of(hypothesis, own | {"--contains": contains, "--chat": chat}) if hypothesis else None
    texts = _texts(kind, sentence, has_task=prompts is not None or task is not None)
    default = PROBE_ROWS if kind == "probes" else BUILT_IN_ROWS
    rows = stated.task if stated else None if texts else options.task_of(prompts, task, join, bos, metric, columns)
    if kind == "steering" and rows and not (stated or contains or rows.metric or rows.has_answer):
        raise InputError(f"{rows.name} has no answers, so score the text: add --contains TEXT, or use --hypothesis.")
    rows = rows.as_chat() if rows is not None and chat else rows
    if rows is not None and row is not None:
        rows = rows.take(max(row + 1, len(rows)))
    elif rows is not None:
        rows = options.rows_to_read(rows, 1 if KINDS[kind].reads == "prompt" else limit, default, all_rows)
    options.import_libraries()

    from hypotest.analysis.instruments import show_progress
    from hypotest.core import terminal
    from hypotest.core.outputs import check_replaceable, note_written
    from hypotest.core.record_files import home, new_record_path
    from hypotest.data.task import Task
    from hypotest.drawing.files import format_of
    from hypotest.lab.generated import Generated
    from hypotest.lab.lab import Lab

    given = {name: value for name, value in offered.items() if value is not None}
    instrument, arguments = instrument_of(kind, given, offered)
    format_of(picture := picture or home() / "sweeps" / f"{new_record_path().stem}-{kind}.svg")
    for output in (outputs := [picture, *([Path(graph)] if graph else [])]):
        check_replaceable(output, force)
    with options.quiet_stdout():
        settings = options.lab_options(revision, dtype, backend, device, memory)
        settings |= {"seed": seed, "plugins": plugins or ()}
        along = steering.direction_of(vector, positive, negative)
        if stated and rows:
            lab, along, position = steering.lab_of(stated, rows, model, settings)
            arguments["at"] = at or position
        elif rows is None:
            lab = Lab(model, Task.from_texts(texts, bos), metric="negative_kl", **settings).on_texts(texts)
        else:
            scored = Generated(contains, max_new_tokens or 32) if contains else None
            pairs = KINDS[kind].reads == "pairs" or (KINDS[kind].reads == "either" and row is None)
            lab = Lab(model, rows, metric=scored if pairs else "negative_kl", **settings)
        with show_progress():
            readout = instrument(lab, *[along] * (along is not None), **arguments)

    if rows is not None:
        options.note_reading(rows.rows if row is None else [rows.rows[row]])
    screen = terminal.console(stderr=as_json)
    screen.print(readout.table(top))
    if KINDS[kind].reads == "model" and (prompts or task or sentence):
        screen.print(terminal.text(f"sweep {kind} reads the model alone, so the prompts were not used.", "yellow"))
    if as_json:
        source = {"model": lab.model.name, "revision": lab.model.revision, "task": rows and rows.name, "bos": bos}
        source |= {"dtype": lab.model.dtype, "backend": lab.model.backend}
        print(readout.to_json(kind=kind, options=arguments, seed=seed, **source))
    readout.save(picture, top)
    for output in outputs:
        note_written(output)
    screen.print(terminal.text(f"Picture: {picture}", "dim"), soft_wrap=True)


def _texts(kind: str, sentence: str | None, has_task: bool) -> list[str]:
    """What the lab holds in place of a task, if anything."""
    reads = KINDS[kind].reads
    if reads == "pairs" and sentence is not None:
        raise InputError(f"sweep {kind} takes pairs from --prompts FILE or --task NAME, not a --sentence.")
    if reads in ("prompt", "either") and has_task == (sentence is not None):
        raise InputError(f"sweep {kind} takes one of --sentence TEXT, --prompts FILE and --task NAME.")
    return ["."] if reads == "model" else [] if sentence is None else [sentence]


sweep.__doc__ = f"{sweep.__doc__}\n\n{LISTING}"
