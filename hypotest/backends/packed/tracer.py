"""The one nnsight trace: it runs a batch through the network, and applies the programs' ops on the way."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hypotest.backends.packed.batch import Batch, Tokens
from hypotest.backends.packed.network import Network
from hypotest.backends.program import LOGITS, Op, Point, Program

_PORTS = {"q": "queries", "k": "keys", "v": "values"}


class Tracer:
    def __init__(self, network: Network) -> None:
        import nnsight  # it patches torch and builtins, so not before a model is in use

        self._network, self._traced = network, nnsight.NNsight(network)
        self._lock = threading.RLock()  # one model cannot be traced from several threads

    def run(self, batch: Batch, programs: Sequence[Program]) -> Tensor | None:
        """The normed final stream at the scored tokens, packed."""
        intervention = _Intervention(self._network, batch, programs)
        traced = self._traced
        with self._lock:  # noqa: SIM117, as nnsight reads the source of its own with statement
            with traced.trace(batch):
                intervention.apply(traced)
        return intervention.result


class _Intervention:
    """The body of the trace. It visits modules in the order in which they run, and only those that have ops."""

    def __init__(self, network: Network, batch: Batch, programs: Sequence[Program]) -> None:
        self.network, self.batch = network, batch
        self.result: Tensor | None = None
        self.ops: dict[Point, list[tuple[int, Op]]] = defaultdict(list)
        for run, program in enumerate(programs):
            for op in program.ops:
                self.ops[op.point].append((run, op))

    def apply(self, traced: Any) -> None:
        architecture = self.network.architecture
        for index, layer in enumerate(traced.layers):
            self._edit(traced.streams[2 * index], "output", Point("stream", 2 * index))
            self._edit_attention(layer, index)
            self._edit(layer.project, "input", Point("heads", index), (architecture.heads, architecture.head_width))
            self._edit(layer.project, "output", Point("attention", index), tokens_of=Point("heads", index))
            self._edit(traced.streams[2 * index + 1], "output", Point("stream", 2 * index + 1))
            self._edit(layer.mlp_norm, "input", Point("mlp_input", index))
            self._edit(layer.mlp_output, "output", Point("mlp", index))
        self._edit(traced.streams[2 * architecture.layers], "output", Point("stream", 2 * architecture.layers))
        self._edit(traced.final_norm, "input", LOGITS)
        self.result = traced.output

    def _edit(
        self, module: Any, side: str, point: Point, shape: tuple[int, ...] = (-1,), tokens_of: Point | None = None
    ) -> None:
        tokens = self.batch.tokens.get(tokens_of or point)
        if tokens and point in self.ops:
            values = getattr(module, side).unflatten(1, shape)
            if (edited := self._edited(values, point, tokens)) is not values:
                setattr(module, side, edited.flatten(1))

    def _edited(self, values: Tensor, point: Point, tokens: Tokens) -> Tensor:
        """`values` itself if the ops only read, and otherwise an edited copy."""
        edited = values
        for run, op in self.ops.get(point, ()):
            places, at = tokens.find(run, op.where)
            if len(places) and (new := op.function(edited.index_select(0, places), at)) is not None:
                edited = (values.clone() if edited is values else edited).index_copy_(0, places, new)
        return edited

    def _edit_attention(self, layer: Any, index: int) -> None:
        tokens = self.batch.tokens.get(Point("keys", index))
        if not tokens or not any(Point(kind, index) in self.ops for kind in (*_PORTS, *_PORTS.values())):
            return
        stream = layer.attention_norm.input
        tensors, options = layer.attend.inputs
        edited = [
            self._edited(self._fed(tensor, stream, Point(port, index), tokens), Point(kind, index), tokens)
            for tensor, (port, kind) in zip(tensors, _PORTS.items(), strict=True)
        ]
        layer.attend.inputs = tuple(edited), options

    def _fed(self, tensor: Tensor, stream: Tensor, point: Point, tokens: Tokens) -> Tensor:
        """Queries, keys or values, with some heads' recomputed from another stream."""
        if point not in self.ops:
            return tensor
        tensor = tensor.clone()
        positions = torch.from_numpy(self.batch.chunk.positions).to(tensor.device)
        for run, op in self.ops[point]:
            places, at = tokens.find(run, op.where)
            if len(places) and (streams := op.function(stream.index_select(0, places), at)) is not None:
                heads, rotary = list(op.heads), self.network.rotary(positions[at])
                new = self.network.layer(point.index).enter(point.kind, heads, streams, rotary)
                tensor[places[:, None], torch.tensor(heads, device=tensor.device)] = new
        return tensor
