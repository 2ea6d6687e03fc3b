"""One chunk of a call's prompts: where sites lie in it, and its unedited runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.program import LOGITS, Activations, Mask, Point
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import Site

if TYPE_CHECKING:
    from hypotest.lab.lab import Lab

T = TypeVar("T")


def point_of(site: Site) -> Point:
    if site.kind in ("input", "resid"):
        return Point("stream", 2 * site.layer)
    return LOGITS if site.kind == "logits" else Point("heads" if site.kind == "head" else site.kind, site.layer)


class PromptBatch:
    """The rows `part` of a call on `all_rows`, run on the column of prompts `on`."""

    def __init__(self, lab: Lab, all_rows: np.ndarray, part: slice, on: str) -> None:
        choose("prompts", on, lab.prompts.columns)
        self.lab, self.prompts, self.engine, self.architecture = lab, lab.prompts, lab.engine, lab.architecture
        self.part, self.total, self.on = part, len(all_rows), on
        self.rows: tuple[int, ...] = tuple(all_rows[part].tolist())
        self.chunk = self.prompts.chunk(self.rows)
        self._memory: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = make()
        return self._memory[key]

    def where(self, position: str | None) -> Mask:
        return self.prompts.where(self.rows, position)

    def activations(self, column: str) -> Activations:
        return self.remember(("run", column), lambda: self.engine.activations(self.chunk, column))

    def at_position(self, dense: Tensor, position: str | None) -> Tensor:
        """From [rows, tokens, ...]: [rows, ...] if the position is one token, else the same with zeros elsewhere."""
        where = self.engine.tensor(self.where(position))
        if self.prompts.single(position):
            return dense[where]
        return dense.where(where.view(*where.shape, *[1] * (dense.ndim - 2)), 0)

    def spread(self, given: Any, site: Site) -> Tensor:
        """A user's values for a site as [rows, tokens, width], from [width], [prompts, width] or all three axes."""
        values = torch.as_tensor(given, dtype=torch.float32, device=self.engine.network.device).detach()
        width = self.architecture.head_width if site.kind == "head" else self.architecture.width
        if values.shape[-1:] != (width,) or values.ndim > 3 or (values.ndim > 1 and len(values) not in (1, self.total)):
            raise InputError(
                f"values for {site} have the shape [{width}], [{self.total}, {width}] or "
                f"[{self.total}, tokens, {width}], not {list(values.shape)}."
            )
        if values.ndim < 3:
            values = values.reshape(-1, 1, width)
        elif (missing := self.chunk.real.shape[1] - values.shape[1]) > 0 and self.where(site.at)[:, -missing:].any():
            raise InputError(f"the values for {site} cover {values.shape[1]} tokens, fewer than the prompts have.")
        values = values.expand(self.total, -1, -1)[self.part]
        if values.shape[1] > 1:
            values = functional.pad(values, (0, 0, 0, self.chunk.real.shape[1] - values.shape[1]))
        return values.expand(*self.chunk.real.shape, width)
