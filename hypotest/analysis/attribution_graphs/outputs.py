"""What a graph explains: a prompt's likeliest next tokens, or a task's metric."""

from typing import NamedTuple

import torch
from torch import Tensor

from hypotest.analysis.attribution_graphs.replacement import Replacement
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.data.circuits.units import Unit
from hypotest.lab.generated import Generated
from hypotest.lab.lab import Lab

MOST_LOGITS, PROBABILITY = 10, 0.95


class Outputs(NamedTuple):
    """`readers` [prompts, outputs, width] read the final stream, with its norm's scale frozen."""

    nodes: list[Unit]
    readers: Tensor


def likeliest_tokens(model: Replacement) -> Outputs:
    """As few as hold 95% of the probability, and at most 10. Each is its logit less the mean, before any soft cap."""
    lab, final, unembedding = model.lab, model.runs[0].final, model.lab.weights("logits")
    top = lab.logits(final[None])[0].softmax(-1).topk(min(MOST_LOGITS, len(unembedding.tokens)))
    ids = top.indices[: int((top.values.cumsum(0) < PROBABILITY).sum()) + 1].tolist()
    nodes = [
        Unit("logit", model.layers, len(model.positions) - 1, token, f'Output "{text}" (p={chance:.3f})', chance)
        for token, text, chance in zip(ids, lab.prompts.decode(tuple(ids)), top.values.tolist(), strict=False)
    ]
    rows = unembedding.tokens[ids] - unembedding.tokens.mean(0)
    return Outputs(nodes, (unembedding.norm.folded(rows) / unembedding.norm.scale(final))[None])


def metric(model: Replacement) -> Outputs:
    """The metric to first order in the logits, which is exact for a logit difference without a soft cap."""
    lab, norm = model.lab, model.lab.weights("logits").norm
    gradients = lab.gradients(Site.parse(f"module:{lab.model.family.final_norm}@END"))  # type: ignore[union-attr]
    readers = norm.folded(gradients) / norm.scale(torch.stack([run.final for run in model.runs]))
    node = Unit("logit", model.layers, len(model.positions) - 1, len(lab.model.tokenizer), lab.metric.name, 1.0)
    return Outputs([node], readers[:, None])


def check_metric(lab: Lab) -> None:
    """Raise unless the metric is a function of the logits at END that has a slope on the clean prompts."""
    if isinstance(lab.metric, Generated) or lab.metric.name == "negative_kl":
        raise InputError(
            f"a graph over a task explains a metric of the answers, and {lab.metric.name} has no gradient on the clean "
            "prompts. Give answers and such a metric, or choose one prompt with row= (--row)."
        )
    for row in lab.rows.tolist():
        if lab.prompts.encoded[row].branches:
            raise InputError(
                f"{lab.task.place(row)}: an answer or foil has several tokens, and a graph explains one prediction."
            )
