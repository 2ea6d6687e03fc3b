"""Direct logit attribution: what each component writes towards the answer, with the final norm's scale held fixed."""

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import distinct, mean_interval, mean_note
from hypotest.analysis.instruments.norm import Norm
from hypotest.analysis.instruments.readout import Readout
from hypotest.backends.program import LOGITS, Point
from hypotest.core.errors import InputError
from hypotest.lab.lab import Lab
from hypotest.lab.prediction import Prediction
from hypotest.lab.prompt_batch import PromptBatch


def attribute_logits(lab: Lab, *, on: str = "clean") -> Readout:
    """Split the logit difference at END among the input, the heads, the MLPs and the biases. The parts sum to it."""
    for row in lab.rows.tolist():
        encoded = lab.prompts.encoded[row]
        if encoded.branches or not encoded.foils:
            lack = "an answer or foil has several tokens" if encoded.branches else "there is no foil"
            raise InputError(f"{lab.task.place(row)}: {lack}, so there is no single logit difference to split.")
    lab = distinct(lab)
    parts = np.concatenate([_parts(batch).cpu().double().numpy() for batch in lab.batches(on)], axis=1)
    names = ["input", *map(str, layout.by_head(lab, mlps=True).sites), "biases"]
    notes = [f"The parts sum to the logit difference, {parts.sum(0).mean():.3f}.", mean_note(len(lab))]
    title, values = f"Direct logit attribution ({on} prompts)", parts.mean(1)
    return Readout(
        title, "logit difference", {"part": names}, np.array(names), values, mean_interval(parts), notes=notes
    )


@torch.no_grad()
def _parts(batch: PromptBatch) -> Tensor:
    """[parts, rows]. The biases are those of attention's values and output, the final norm and the unembedding.

    A head's attention sums to 1, so the bias in its values, its norm's included, is a constant and not the head's.
    """
    network, run = batch.engine.network, batch.activations(batch.on)
    norm = Norm(network.final_norm, batch.architecture.width)

    def at_end(point: Point) -> Tensor:
        return batch.at_position(run[point], "END")

    def difference(normed: Tensor) -> Tensor:
        return Prediction(batch, normed[:, :, None]).logit_difference

    final = at_end(LOGITS)
    constant = difference(torch.zeros_like(final)[None])

    def written(outputs: Tensor) -> Tensor:
        return difference(norm.centred(outputs) * norm.gain / norm.scale(final)) - constant

    parts, biases = [written(at_end(Point("stream"))[None])], difference(norm.bias.expand(1, *final.shape))
    for index in range(batch.architecture.layers):
        layer = network.layer(index)
        weight, bias = layer.ports["v"]
        value_bias = bias + weight @ Norm(layer.attention_norm, batch.architecture.width).bias
        parts.append(written((at_end(Point("heads", index)) - value_bias).transpose(0, 1) @ layer.outputs))
        parts.append(written(at_end(Point("mlp", index))[None]))
        biases = biases + written(layer.project(value_bias.reshape(1, -1))[None])
    return torch.cat([*parts, biases])
