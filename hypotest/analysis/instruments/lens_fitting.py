"""Fits a tuned lens on a text file: each layer's translator learns to match the model's final prediction."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.lens import Folder, divergence
from hypotest.analysis.instruments.progress import tracked
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.translators import CONFIG, PARAMETERS, Translators
from hypotest.core.errors import InputError, check_count
from hypotest.core.input_files import read_text, reading
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

Ids = tuple[int, ...]
WINDOW, BATCH, MOST_HELD_OUT = 64, 4, 8  # tokens in a window; windows in a step; windows kept to judge the fit
CHARACTERS_PER_TOKEN = 16  # generous: it bounds how much of a large file is tokenised
# A first step moves the stream by at most about these shares of its size. Early layers have furthest to go.
FIRST_RATE, LAST_RATE, BIAS_RATE = 1.5, 0.3, 0.3


def fit_tuned_lens(lab: Lab, text: str | PathLike[str], lens: Folder, *, steps: int = 100) -> Readout:
    """Fit on the file `text`, save to the new folder `lens`, and compare with the logit lens on held-out text."""
    check_count("steps", steps, least=1)
    rng, windows = lab.random("tuned lens"), _windows(lab, Path(text), steps)
    windows = [windows[index] for index in rng.permutation(len(windows))]
    count = min(MOST_HELD_OUT, max(1, len(windows) // 10))
    held_out, training = windows[:count], windows[count:]
    folder = _new_folder(Path(lens))

    width, layers = lab.architecture.width, range(lab.architecture.layers)
    first = next(_batches(lab, training[:BATCH]))[0]
    sizes, zeros = [float(stream.abs().mean()) for stream in first], first[0].new_zeros
    tuned = Translators([(zeros(width, width).requires_grad_(), zeros(width).requires_grad_()) for _ in layers])
    groups: list[dict[str, Any]] = []
    for (weight, bias), rate, size in zip(
        tuned.layers, np.linspace(FIRST_RATE, LAST_RATE, len(layers)), sizes, strict=True
    ):
        groups += [{"params": [weight], "lr": float(rate) / width}, {"params": [bias], "lr": BIAS_RATE * size}]
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / steps)
    for step in tracked(range(steps), "Fitting"):
        batch = [training[(step * BATCH + index) % len(training)] for index in range(BATCH)]
        _add_gradients(lab, tuned, batch)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    tuned.write(folder, lab)

    after, before = (_mean_losses(lab, translators, held_out) for translators in (tuned, Translators([])))
    tokens = len(windows[0]) - 1
    notes = [
        f"Fitted in {steps} steps on {min(len(training), steps * BATCH) * tokens:,} tokens, and measured on "
        f"{count * tokens:,} others. Saved to {folder}."
    ]
    grid = layout.by_layer([Site("resid", layer) for layer in layers])
    columns = {"logit lens": before}
    title = "Tuned lens on held-out text"
    return grid.readout(title, "KL from final", after, columns=columns, beside="logit lens", ranked=False, notes=notes)


def _windows(lab: Lab, path: Path, steps: int) -> list[Ids]:
    """The start of the text, as much as the steps can use, in windows of equal length."""
    tokenizer, size = lab.model.tokenizer, min(WINDOW, lab.architecture.context)
    with reading(path, megabytes=1000):
        text = read_text(path)[: (steps * BATCH + MOST_HELD_OUT) * size * CHARACTERS_PER_TOKEN]
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    start = (tokenizer.bos_token_id,) * lab.task.bos
    size -= len(start)
    if len(ids) < 2 * size:
        raise InputError(
            f"{path} has {len(ids)} tokens. Fitting a lens takes {2 * size} at least, and wants thousands."
        )
    return [(*start, *ids[index : index + size]) for index in range(0, len(ids) - size + 1, size)]


def _new_folder(folder: Path) -> Path:
    if taken := [name for name in (CONFIG, PARAMETERS) if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {' and '.join(taken)}. Choose a new folder for the lens.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror or error}.") from error
    return folder


def _batches(lab: Lab, windows: Sequence[Ids]) -> Iterator[tuple[list[Tensor], Tensor]]:
    """The streams [tokens, width] that enter each block, and the final logits.

    Each window's first token is left out, as its stream is unlike any other's.
    """
    sites = [Site("resid", layer) for layer in range(lab.architecture.layers + 1)]
    for start in range(0, len(windows), BATCH):
        for chunk in lab.on_tokens(windows[start : start + BATCH]).chunks():
            *streams, final = (stream[:, 1:].flatten(0, 1) for stream in chunk.read(sites))
            yield streams, lab.logits(final)


@torch.enable_grad()
def _add_gradients(lab: Lab, translators: Translators, windows: Sequence[Ids]) -> None:
    """The divergence's gradient at the logits is a difference of probabilities. One layer's are in memory at once."""
    for streams, final in _batches(lab, windows):
        target = final.softmax(-1)
        for layer, stream in enumerate(streams):
            logits = lab.logits(translators.apply(layer, stream))
            logits.backward(logits.detach().softmax(-1).sub_(target))


@torch.no_grad()
def _mean_losses(lab: Lab, translators: Translators, windows: Sequence[Ids]) -> np.ndarray:
    sums = np.zeros(lab.architecture.layers)
    for streams, final in _batches(lab, windows):
        target = final.log_softmax(-1)
        for layer, stream in enumerate(streams):
            early = lab.logits(translators.apply(layer, stream)).log_softmax(-1)
            sums[layer] += float(divergence(target, early).sum())
    return sums / sum(len(ids) - 1 for ids in windows)
