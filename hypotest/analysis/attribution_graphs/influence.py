"""How much each node of a graph matters to its outputs, and the pruning and the scores that follow from that.

Matrices are [receivers, senders]. `outputs` [nodes] is each output node's weight, and 0 for any other node.
"""

import torch
from torch import Tensor


def shares(weights: Tensor) -> Tensor:
    """Each edge's share of its receiver's input, in absolute values."""
    sizes = weights.abs()
    return sizes.div_(sizes.sum(1, keepdim=True).clamp(min=1e-10))


def influence(shared: Tensor, outputs: Tensor, receivers: Tensor | slice = slice(None)) -> Tensor:
    """The sum over each node's paths to an output of the product of their shares. Rows may be of some `receivers`."""
    total, step = torch.zeros_like(outputs), outputs
    while (step := step[receivers] @ shared).any():
        total += step
    return total


def leading(scores: Tensor, share: float) -> Tensor:
    """Marks the largest scores, as few as make up this share of the total."""
    ordered = scores[scores > 0].sort(descending=True).values
    if not len(ordered):
        return scores > 0
    short = int((ordered.double().cumsum(0) < share * ordered.double().sum()).sum())
    return scores >= ordered[min(short, len(ordered) - 1)]


def cumulative(scores: Tensor) -> Tensor:
    """For each score, the share of the total that it and all larger ones make up."""
    ordered, order = scores.sort(descending=True)
    return torch.zeros_like(scores).scatter_(0, order, ordered.cumsum(0) / ordered.sum().clamp(min=1e-30))


def pruned(
    weights: Tensor, outputs: Tensor, features: Tensor, fixed: Tensor, node_share: float, edge_share: float
) -> tuple[Tensor, Tensor]:
    """Marks the nodes and the edges to keep. Any node but the `fixed` needs an edge out, and `features` one in too."""
    nodes = leading(influence(shares(weights), outputs), node_share) | fixed
    shared = shares(weights * (nodes[:, None] & nodes))
    edges = leading(shared * (influence(shared, outputs) + outputs)[:, None], edge_share)
    while (loose := nodes & ~fixed & (~edges.any(0) | (features & ~edges.any(1)))).any():
        nodes &= ~loose
        edges &= nodes[:, None] & nodes
    return nodes, edges
