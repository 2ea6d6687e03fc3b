"""The checks at load: each back end must give the model's own logits, and the family's map must fit the model."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.batching import Backend, Budget, Output
from hypotest.backends.blocks import Parts
from hypotest.backends.chunk import Chunk, Encoded
from hypotest.backends.program import INPUT, LOGITS, Activations, Op, Point, Program
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.models.families import FAMILIES
from hypotest.models.family import Family
from hypotest.models.layers import weight_and_bias

TOLERANCE = 2e-3  # of a tensor's spread
ROUNDINGS = 12  # in a lower precision, the tolerance is this many times its epsilon


class Reference:
    """The model's own logits after a few tokens, and after the same with another last token."""

    @torch.no_grad()
    def __init__(self, model: Any, architecture: Architecture) -> None:
        self.model, self.architecture = model, architecture
        vocabulary = model.get_input_embeddings().num_embeddings
        ids = [7919 * (index + 1) % vocabulary for index in range(min(6, architecture.context))]
        prompts = [ids, [*ids[:-1], (ids[-1] + 1) % vocabulary]]
        inputs = torch.tensor(prompts, device=model.device)
        logits = model(inputs, attention_mask=torch.ones_like(inputs), use_cache=False, return_dict=True).logits.float()
        self.chunk, self.logits = Chunk([Encoded({"clean": tuple(prompt)}) for prompt in prompts]), logits[:, -1]
        self.tolerance = max(TOLERANCE, ROUNDINGS * torch.finfo(model.dtype).eps)
        if not logits.isfinite().all():
            raise InputError("the model's logits are not finite. It may hold NaN weights, or overflow in its dtype.")
        if len(ids) > 1 and self._fault(logits[0, :-1], logits[1, :-1]):
            raise InputError("the model is not causal: its logits at one token depend on the tokens after it.")

    def parts(self, family: Family, packed: bool) -> Parts:
        try:
            return Parts(self.model, family, self.architecture, packed)
        except AttributeError as error:
            raise InputError(f"the model does not have the modules that its ht.Family names: {error}") from error

    @torch.no_grad()
    def fault_of_packed(self, packed: Backend, parts: Parts, budget: Budget) -> str | None:
        real, ids = self.chunk.real, self.chunk.ids("clean")
        embedded = parts.embed(*(torch.as_tensor(array).to(self.model.device) for array in (ids, self.chunk.positions)))
        heads = embedded.new_zeros(*real.shape, self.architecture.heads, self.architecture.head_width)
        blank = Activations({p: 0 * embedded if p.kind == "stream" else heads for p in packed.stored}, ids)
        base = self._recorded(packed, Program(blank, [Op(INPUT, real, lambda _, at: embedded[at], real)]), budget)
        return self._fault_of(packed, [Program(base), self._fed(base, parts)], parts, budget)

    @torch.no_grad()
    def check_traced(self, traced: Backend, parts: Parts | None, budget: Budget) -> None:
        base = self._recorded(traced, Program(Activations({}, self.chunk.ids("clean"))), budget)
        fault = self._fault_of(traced, [Program(base), *([self._fed(base, parts)] if parts else [])], parts, budget)
        for layer in range(self.architecture.layers if parts else 0):
            added = base[Point("stream", 2 * layer + 1)] + base[Point("mlp", layer)]
            fault = fault or self._fault(added, base[Point("stream", 2 * layer + 2)])
        if fault:
            raise InputError(
                f"this model's embedding, heads and MLPs do not add up to its own output ({fault}), so interventions "
                "on them would be wrong. It may have changed modules, or differ from its ht.Family."
            )

    def _recorded(self, backend: Backend, program: Program, budget: Budget) -> Activations:
        readings = {point: program.read(point, self.chunk.real) for point in backend.stored}
        list(backend.run(self.chunk, [program], budget, scored=False))
        return Activations({point: reading.dense() for point, reading in readings.items()}, program.base.ids)

    def _fed(self, base: Activations, parts: Parts) -> Program:
        """Blocks make their heads' and MLPs' inputs again, from the same stream. Two will do in a built-in family."""
        layers = range(self.architecture.layers)
        real, heads = self.chunk.real, tuple(range(self.architecture.heads))
        ops = [Op(LOGITS, real, lambda stream, _: stream, real)]
        for layer in {0, layers[-1]} if parts.family in FAMILIES else layers:
            ops += [Op(Point(port, layer), real, lambda stream, _: stream[None], real, heads=heads) for port in "qkv"]
            ops.append(Op(Point("mlp_input", layer), real, lambda stream, _: stream, real))
        return Program(base, ops)

    def _fault_of(self, backend: Backend, runs: Sequence[Program], parts: Parts | None, budget: Budget) -> str | None:
        outputs = (output for program in runs for output in backend.run(self.chunk, [program], budget, scored=True))
        return self.fault_of(outputs, parts)

    def fault_of(self, outputs: Iterable[Output], parts: Parts | None) -> str | None:
        """How the ends of some runs of `chunk` differ from the model's own, if they do."""
        for output in outputs:
            logits = output.values[0, :, 0]
            if parts and not output.are_logits:
                weight, bias = weight_and_bias(self.model.get_output_embeddings())
                logits = parts.capped(functional.linear(logits.to(weight.dtype), weight, bias).float())
            if fault := self._fault(logits, self.logits):
                return fault
        return None

    def _fault(self, found: Tensor, expected: Tensor) -> str | None:
        error = (found - expected).abs().max()
        within = error <= self.tolerance * (expected.max() - expected.min()) + 1e-6
        return None if within else f"they differ by {error:.3g}"
