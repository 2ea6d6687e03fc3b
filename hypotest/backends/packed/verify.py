"""The check at load: the sum of the components, as the engine forms it, must give the model's own logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.chunk import Chunk, Encoded
from hypotest.backends.program import Op, Point, Program
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError

if TYPE_CHECKING:
    from hypotest.backends.engine import Engine

TOLERANCE = 2e-3  # of the logits' spread


@torch.no_grad()
def reference_logits(model: Any, architecture: Architecture) -> tuple[tuple[int, ...], Tensor]:
    """A few tokens and the model's logits after them. Then the model's hooks are dropped, as the engine calls none."""
    vocabulary = model.get_input_embeddings().num_embeddings
    ids = tuple(7919 * (index + 1) % vocabulary for index in range(min(6, architecture.context)))
    inputs = torch.tensor([ids], device=model.device)
    logits = model(inputs, attention_mask=torch.ones_like(inputs), use_cache=False, return_dict=True).logits[0, -1]
    for module in model.modules():
        module._forward_hooks.clear()
        module._forward_pre_hooks.clear()
    return ids, logits


@torch.no_grad()
def verify(engine: Engine, reference: tuple[tuple[int, ...], Tensor]) -> None:
    """Raise unless the plain run, and one whose first and last heads project their own inputs, give those logits."""
    ids, expected = reference
    chunk = Chunk([Encoded({"clean": ids})])
    base = engine.activations(chunk, "clean")
    heads, layers = tuple(range(engine.architecture.heads)), {0, engine.architecture.layers - 1}
    ports = [Point(port, layer) for layer in layers for port in "qkv"]
    feeds = [Op(point, chunk.real, lambda stream, _: stream[None], chunk.real, heads=heads) for point in ports]
    for _, streams in engine.final_streams(chunk, [Program(base), Program(base, feeds)]):
        unembed = engine.network.unembed
        error = (functional.linear(streams[:, 0, 0], unembed.weight, unembed.bias) - expected).abs().max()
        if not error <= TOLERANCE * (expected.max() - expected.min()) + 1e-6:
            raise InputError(
                f"this model's embedding, heads and MLPs do not add up to its own output (the logits differ by "
                f"{error:.3g}), so interventions on them would be wrong. It may carry hooks or changed modules, hold "
                "NaN weights, or differ from its family's adapter."
            )
    engine.forget()
