"""The logit lens and the tuned lens: what the model would predict if it stopped at each layer."""

from collections import Counter
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import distinct, mean_interval, mean_note
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.translators import Translators
from hypotest.backends.program import Point
from hypotest.core.sites import Site
from hypotest.lab import passes
from hypotest.lab.lab import Lab
from hypotest.lab.prediction import Prediction
from hypotest.lab.prompt_batch import PromptBatch

Folder = str | PathLike[str]


def logit_lens(lab: Lab, *, on: str = "clean") -> Readout:
    """The task's metric when the stream entering each block goes straight to the final norm and the unembedding."""
    return _by_layer(lab, "Logit lens", Translators([]), on)


def tuned_lens(lab: Lab, lens: Folder, *, on: str = "clean") -> Readout:
    """The same through the translators in the folder `lens`, which is in the tuned-lens library's format."""
    return _by_layer(lab, "Tuned lens", Translators.read(lens, lab), on)


@torch.no_grad()
def lens_tokens(lab: Lab, row: int | None = None, lens: Folder | None = None, *, on: str = "clean") -> Readout:
    """For one prompt, the likeliest next token at each layer and position. Without `lens`, by the logit lens."""
    translators = Translators([]) if lens is None else Translators.read(lens, lab)
    batch = layout.one_prompt(lab, row, on)
    network, labels = batch.engine.network, layout.token_labels(batch)
    streams, probabilities = _streams(lab), []
    tokens: list[str] = []
    for site in streams:
        stream = batch.activations(on)[Point("stream", 2 * site.layer)][0, : len(labels)]
        for part in translators.apply(site.layer, stream).split(passes.SCORED_TOKENS):
            best = network.unembed(network.final_norm(part)).softmax(-1).max(-1)
            probabilities += best.values.tolist()
            tokens += map(repr, lab.prompts.decode(best.indices.tolist()))
    sites = [site.placed(at) for site in streams for at in layout.token_positions(lab, batch.rows[0])]
    grid = layout.Layout({"site": list(map(str, streams)), "position": labels}, sites)
    title = f"Next tokens by the {'logit' if lens is None else 'tuned'} lens ({on} prompt)"
    columns = {"token": np.reshape(tokens, (len(streams), -1))}
    return grid.readout(title, "probability", probabilities, columns=columns, ranked=False, as_grid=True)


def divergence(final: Tensor, early: Tensor) -> Tensor:
    """KL(final || early) in nats, from log-probabilities [..., vocabulary]."""
    return (final.exp() * (final - early)).sum(-1)


def _streams(lab: Lab) -> list[Site]:
    return [Site("resid", layer) for layer in range(lab.architecture.layers + 1)]


def _by_layer(lab: Lab, name: str, translators: Translators, on: str) -> Readout:
    lab = distinct(lab)
    chunks = [_decoded(batch, translators) for batch in lab.batches(on)]
    metric, divergences, best = np.concatenate(chunks, axis=-1)
    commonest = [Counter(tokens).most_common(1)[0][0] for tokens in best.astype(int).tolist()]
    columns = {
        "KL from final": divergences.mean(1),
        "top token": np.array(list(map(repr, lab.prompts.decode(commonest)))),
    }
    notes = [mean_note(len(lab)), *["The top token is the commonest first choice."] * (len(lab) > 1)]
    grid, title = layout.by_layer(_streams(lab)), f"{name} at END ({on} prompts)"
    interval = mean_interval(metric)
    return grid.readout(title, lab.metric.name, metric.mean(1), interval, columns=columns, ranked=False, notes=notes)


@torch.no_grad()
def _decoded(batch: PromptBatch, translators: Translators) -> np.ndarray:
    """[metric, divergence and likeliest token, layers, rows]."""
    chunk, engine, run = batch.chunk, batch.engine, batch.activations(batch.on)
    counts = chunk.scored.sum(axis=1)
    columns = chunk.ends[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    scored = engine.tensor(np.arange(len(counts))[:, None]), engine.tensor(columns)
    layers, final = [], None
    for layer in reversed(range(batch.architecture.layers + 1)):
        normed = engine.network.final_norm(translators.apply(layer, run[Point("stream", 2 * layer)][scored]))[None]
        early = Prediction(batch, normed[:, :, :1]).logits[0].log_softmax(-1)
        final = early if final is None else final
        metric = passes.measured(batch, normed, batch.lab.metric)[0]
        layers.append(torch.stack([metric, divergence(final, early), early.argmax(-1).float()]))
    return torch.stack(layers[::-1], dim=1).cpu().double().numpy()
