"""One chunk of a call's prompts: where sites lie in it, and its unedited runs."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.program import Activations, Mask, Point, point_of
from hypotest.core.errors import InputError
from hypotest.core.sites import KINDS, Site
from hypotest.lab.view import View

T = TypeVar("T")


class PromptBatch:
    """The rows `part` of a call on `all_rows`, run on the column of prompts `on`.

    Where generated tokens follow the prompts, `prompt` is the batch without them.
    """

    prompt: "PromptBatch | None" = None

    def __init__(self, lab: View, all_rows: np.ndarray, part: slice, on: str) -> None:
        self.lab, self.prompts, self.engine, self.architecture = lab, lab.prompts, lab.engine, lab.architecture
        self.part, self.total, self.on, self.all_rows = part, len(all_rows), on, all_rows
        self.rows: tuple[int, ...] = tuple(all_rows[part].tolist())
        self.chunk = self.prompts.chunk(self.rows, on)
        self._memory: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = make()
        return self._memory[key]

    def where(self, position: str | None) -> Mask:
        return self.prompts.where(self.rows, position, self.on)

    def keys_at(self, position: str) -> Mask:
        """The same among the tokens that attention can look at."""
        return self.where(position)

    def narrowed(self, dense: Any) -> Any:
        """The chunk's own part of an array [rows, tokens that attention can look at, ...]."""
        return dense

    def carried(self, dense: Tensor, point: Point) -> Tensor:
        """A point's values in `prompt`, with END's at each generated token."""
        return dense

    def cached(self, key: Callable[[], Hashable], make: Callable[[], Activations]) -> Activations:
        """A run that later batches may need too."""
        return self.engine.cached(key(), make)

    def lines_up(self, column: str) -> bool:
        """Whether that column's prompts lie in this chunk, with each token at its counterpart's index."""
        return column == self.on or all(self.prompts.lines_up(self.rows, side) for side in (self.on, column))

    def beside(self, column: str) -> "PromptBatch":
        """The same rows, in a chunk that holds that column's prompts."""
        if self.lines_up(column):
            return self
        return self.remember(("beside", column), lambda: PromptBatch(self.lab, self.all_rows, self.part, column))

    def counterparts(self, column: str) -> np.ndarray:
        """[rows, tokens]: where each token's counterpart lies in `beside(column)`."""
        return self.prompts.counterparts(self.rows, self.on, column)

    def gathered(self, dense: Tensor, column: str, point: Point) -> Tensor:
        """A point's values [rows, tokens, ...] in `beside(column)`, with each moved to the tokens that it stands for.

        In a pattern, the weight on each key goes to that key's counterpart, or to the query if that comes first. So
        the weights keep their sum.
        """
        if self.lines_up(column):
            return dense
        tensor = self.engine.tensor
        values = dense[tensor(np.arange(len(self.rows)))[:, None], tensor(self.counterparts(column))]
        if point.kind != "patterns":
            return values
        tokens = self.chunk.real.shape[1]
        keys = np.minimum(self.beside(column).counterparts(self.on)[:, None], np.arange(tokens)[:, None])
        return self.engine.zeros(self.chunk, point).scatter_add_(3, tensor(keys)[:, :, None].expand_as(values), values)

    def activations(self, column: str) -> Activations:
        """The unedited run on a column of prompts, laid out as `beside(column)` is."""
        self.prompts.check_has(column)
        return self.remember(("run", column), lambda: self.engine.activations(self.beside(column).chunk, column))

    def at_position(self, dense: Tensor, position: str | None) -> Tensor:
        """From [rows, tokens, ...]: [rows, ...] if the position is one token, else the same with zeros elsewhere."""
        where = self.engine.tensor(self.where(position))
        if self.prompts.single(position):
            return dense[where]
        return dense.where(where.view(*where.shape, *[1] * (dense.ndim - 2)), 0)

    def shape(self, site: Site) -> tuple[int, ...]:
        """Of the site's value at one token."""
        return tuple(torch.empty(self.engine.shape(self.chunk, point_of(site)), device="meta")[site.part].shape)

    def spread(self, given: Any, site: Site) -> Tensor:
        """A user's values for a site as [rows, tokens, *shape], from [*shape], [prompts, *shape] or with all axes."""
        values = torch.as_tensor(given, dtype=torch.float32, device=self.engine.device).detach()
        shape, tokens = self.shape(site), self.chunk.real.shape[1]
        if "tokens" in KINDS[site.kind].axes and values.ndim and values.shape[-1] > tokens:
            values = values[..., :tokens]  # the call's longest prompt is in another chunk
        extra = values.ndim - len(shape)
        if extra not in (0, 1, 2) or values.shape[extra:] != shape or (extra and len(values) not in (1, self.total)):
            one = ", ".join(map(str, shape))
            raise InputError(
                f"values for {site} have the shape [{one}], [{self.total}, {one}] or "
                f"[{self.total}, tokens, {one}], not {list(values.shape)}."
            )
        if extra < 2:
            values = values.reshape(-1, 1, *shape)
        elif (missing := tokens - values.shape[1]) > 0 and self.where(site.at)[:, -missing:].any():
            lacking = (
                "none of the generated ones. Use a next-token metric" if self.prompt else "fewer than the prompts have"
            )
            raise InputError(f"the values for {site} cover {values.shape[1]} tokens, {lacking}.")
        values = values.expand(self.total, -1, *shape)[self.part]
        if values.shape[1] > 1:
            values = functional.pad(values, (*[0, 0] * len(shape), 0, tokens - values.shape[1]))
        return values.expand(*self.chunk.real.shape, *shape)
