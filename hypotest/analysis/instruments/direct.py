"""Direct logit attribution: what each component writes towards the answer, with the final norm's scale held fixed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import mean_interval, mean_note
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


def attribute_logits(lab: Lab, *, on: str = "clean") -> Readout:
    """Split the logit difference at END among the input, the heads, the MLPs and the biases. The parts sum to it."""
    for row in lab.rows.tolist():
        encoded = lab.prompts.encoded[row]
        if encoded.branches or not encoded.foils:
            lack = "an answer or foil has several tokens" if encoded.branches else "there is no foil"
            raise InputError(f"{lab.task.place(row)}: {lack}, so there is no single logit difference to split.")
    lab, unembedding = lab.distinct(), lab.weights("logits")
    parts = _parts(lab, on, unembedding).cpu().double().numpy()
    names = ["input", *map(str, layout.by_head(lab, mlps=True).sites), "biases"]
    uncapped = " before the model's soft cap" if unembedding.softcap else ""
    notes = [f"The parts sum to the logit difference{uncapped}, {parts.sum(0).mean():.3f}.", mean_note(len(lab))]
    title, values = f"Direct logit attribution ({on} prompts)", parts.mean(1)
    return Readout(
        title, "logit difference", {"part": names}, np.array(names), values, mean_interval(parts), notes=notes
    )


@torch.no_grad()
def _parts(lab: Lab, on: str, unembedding: Any) -> Tensor:
    """[parts, rows]. The biases are those of attention's values and output, the final norm and the unembedding.

    A head's attention sums to 1, so the bias in its values, its norm's included, is a constant and not the head's.
    The scale of a norm after attention is held fixed too.
    """
    layers = range(lab.architecture.layers)
    sites = [Site("input"), Site("logits"), *(Site(kind, layer) for layer in layers for kind in ("heads", "mlp"))]
    start, final, *outputs = lab.read([site.placed("END") for site in sites], on)

    def difference(tensor: Tensor) -> Tensor:
        """For each row, the mean over its answers less that over its foils."""
        rows = (lab.prompts.encoded[row] for row in lab.rows)
        means = [[tensor[[ids[0] for ids in side]].mean(0) for side in (row.answers, row.foils)] for row in rows]
        return torch.stack([answers - foils for answers, foils in means])

    direction, norm = difference(unembedding.tokens), unembedding.norm
    folded = norm.folded(direction) / norm.scale(final)
    parts, biases = [(start * folded).sum(-1)[None]], direction @ norm.bias + difference(unembedding.bias)
    for layer, heads, mlp in zip(layers, outputs[::2], outputs[1::2], strict=True):
        weights = lab.weights(Site("attention", layer))
        value_bias, after = weights.v_bias + weights.v @ weights.norm.bias, weights.post_norm
        reader = after.folded(folded) / after.scale(heads.flatten(1) @ weights.o.flatten(0, 1) + weights.o_bias)
        parts.append(((heads - value_bias).transpose(0, 1) @ weights.o * reader).sum(-1))
        parts.append((mlp * folded).sum(-1)[None])
        biases = (
            biases + reader @ (value_bias.flatten() @ weights.o.flatten(0, 1) + weights.o_bias) + folded @ after.bias
        )
    return torch.cat([*parts, biases[None]])
