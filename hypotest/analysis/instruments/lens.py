"""The logit lens and the tuned lens: what the model would predict if it stopped at each layer."""

from collections import Counter
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import mean_interval, mean_note
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.translators import Translators
from hypotest.core.edits import Patch
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

UNEMBEDDED_TOKENS = 256  # at once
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
    prompt = layout.one_prompt(lab, row)
    streams, labels, probabilities = _streams(lab), layout.token_labels(prompt, on), []
    tokens: list[str] = []
    for site, stream in zip(streams, prompt.read(streams, on), strict=True):
        for part in translators.apply(site.layer, stream[0, : len(labels)]).split(UNEMBEDDED_TOKENS):
            best = lab.logits(part).softmax(-1).max(-1)
            probabilities += best.values.tolist()
            tokens += map(repr, lab.prompts.decode(best.indices.tolist()))
    sites = [site.placed(at) for site in streams for at in layout.token_positions(lab, prompt.rows[0], on)]
    grid = layout.Grid({"site": list(map(str, streams)), "position": labels}, sites)
    title = f"Next tokens by the {'logit' if lens is None else 'tuned'} lens ({on} prompt)"
    columns = {"token": np.reshape(tokens, (len(streams), -1))}
    return grid.readout(title, "probability", probabilities, columns=columns, ranked=False, as_grid=True)


def divergence(final: Tensor, early: Tensor) -> Tensor:
    """KL(final || early) in nats, from log-probabilities [..., vocabulary]."""
    return (final.exp() * (final - early)).sum(-1)


def _streams(lab: Lab) -> list[Site]:
    return [Site("resid", layer) for layer in range(lab.architecture.layers + 1)]


def _by_layer(lab: Lab, name: str, translators: Translators, on: str) -> Readout:
    lab = lab.distinct()
    chunks = [_decoded(chunk, translators, on) for chunk in lab.chunks()]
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
def _decoded(lab: Lab, translators: Translators, on: str) -> np.ndarray:
    """[metric, divergence and likeliest token, layers, rows]. Each layer's stream is patched in as the final one."""
    sites, ends = _streams(lab), (range(len(lab)), lab.positions("END", on))
    streams = [translators.apply(layer, stream) for layer, stream in enumerate(lab.read(sites, on))]
    final, layers = lab.logits(streams[-1][ends]).log_softmax(-1), []
    for stream in streams:
        early = lab.logits(stream[ends]).log_softmax(-1)
        layers.append(torch.stack([divergence(final, early), early.argmax(-1).float()]))
    metric = lab.run_many([Patch(sites[-1], stream) for stream in streams], on)
    return np.concatenate([metric[None], torch.stack(layers, dim=1).cpu().double().numpy()])
