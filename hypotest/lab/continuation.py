"""Batches whose prompts go on with generated tokens. Edits become programs on them as on any other batch.

A generated token's source is the same token after the source's prompt. Means and donors have no run on that text, so
there it takes their value at END.
"""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from hypotest.backends.past import Step
from hypotest.backends.program import Activations, Mask, Point
from hypotest.core.sites import Site
from hypotest.lab.prompt_batch import PromptBatch


class Continued(PromptBatch):
    """Whole sequences: each of a batch's prompts, followed by its `tokens` [rows, generated]."""

    def __init__(self, prompt: PromptBatch, tokens: np.ndarray) -> None:
        lab = prompt.lab.followed_by(dict(zip(prompt.rows, map(tuple, tokens.tolist()), strict=True)))
        super().__init__(lab, prompt.all_rows, prompt.part, prompt.on)
        self.prompt = prompt

    def carried(self, dense: Tensor, point: Point) -> Tensor:
        assert self.prompt
        columns = self.engine.tensor(np.minimum(self.chunk.positions, self.prompt.chunk.ends[:, None]))
        values = dense[self.engine.tensor(np.arange(len(self.rows)))[:, None], columns]
        return functional.pad(values, (0, self.chunk.width - values.shape[-1])) if point.kind == "patterns" else values


class Newest(Continued):
    """One run's newest token after each prompt, as a chunk of one column. `whole` says where positions lie.

    `step(column)` is the chunk after a column's prompts, and `unedited(column)` its run, made only if it is read.
    """

    def __init__(
        self,
        whole: Continued,
        on: str,
        step: Callable[[str], Step],
        unedited: Callable[[str], dict[Point, Tensor]],
    ) -> None:
        vars(self).update(vars(whole), on=on, chunk=step(on), _memory={})
        self._whole, self._step, self._unedited = whole, step, unedited

    def narrowed(self, dense: Any) -> Any:
        return dense[np.arange(len(self.rows))[:, None], self.chunk.positions]

    def where(self, position: str | None) -> Mask:
        return self.narrowed(self._whole.where(position))

    def keys_at(self, position: str) -> Mask:
        return self._whole.where(position)

    def spread(self, given: Any, site: Site) -> Tensor:
        return self.narrowed(self._whole.spread(given, site))

    def lines_up(self, column: str) -> bool:
        return column == self.on

    def beside(self, column: str) -> PromptBatch:
        if column == self.on:
            return self
        return self.remember(("beside", column), lambda: Newest(self._whole, column, self._step, self._unedited))

    def gathered(self, dense: Tensor, column: str, point: Point) -> Tensor:
        return dense

    def activations(self, column: str) -> Activations:
        if column != self.on:
            return self.beside(column).activations(column)
        return self.remember("run", lambda: _Lazy(partial(self._unedited, column), self.chunk.ids(column)))

    def cached(self, key: Callable[[], Hashable], make: Callable[[], Activations]) -> Activations:
        return make()


class _Lazy(Activations):
    def __init__(self, make: Callable[[], dict[Point, Tensor]], ids: np.ndarray) -> None:
        self._make, self.ids = make, ids

    @cached_property
    def tensors(self) -> dict[Point, Tensor]:  # type: ignore[override]
        return self._make()
