"""A task in tokens: prompts, answers, and the tokens that each position means."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from hypotest.backends.chunk import Chunk, Encoded, Ids
from hypotest.backends.program import Mask
from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import BUILT_IN_POSITIONS, position_names, split_position
from hypotest.data.task import Task
from hypotest.lab.alignment import aligned
from hypotest.lab.encoding import Encoder
from hypotest.lab.positions import Locator


class Prompts(Encoder):
    """Every row is checked at construction, so that a bad one stops a run before any weights load."""

    def __init__(self, task: Task, tokenizer: Any, context: int) -> None:
        super().__init__(task, tokenizer, context)
        self.names, self.columns = [*BUILT_IN_POSITIONS, *task.positions], ["clean", *self.corruptions]
        self.encoded = self.encode_all()
        self._start_caches()

    def _start_caches(self) -> None:
        vars(self).pop("unanswered", None)
        self._chunk = lru_cache(maxsize=64)(self._new_chunk)
        self.lines_up = lru_cache(maxsize=256)(self._lines_up)
        self.counterparts = lru_cache(maxsize=64)(self._counterparts)
        self.where = lru_cache(maxsize=1024)(self._where)
        self.single = cache(self._single)

    def of_tokens(self, sequences: list[Ids]) -> "Prompts":
        """These token ids as prompts, in place of the task's."""
        if not sequences or not all(0 < len(ids) <= self.context and min(ids) >= 0 for ids in sequences):
            raise InputError(f"give at least one sequence, each of 1 to {self.context} token ids.")
        prompts = copy.copy(self)
        prompts.names, prompts.columns = list(BUILT_IN_POSITIONS), ["clean", "corrupt"]
        prompts.encoded = [Encoded({"clean": ids, "corrupt": ids}) for ids in sequences]
        prompts._start_caches()
        return prompts

    def followed_by(self, tokens: Mapping[int, Ids]) -> "Prompts":
        """With generated tokens after the prompts of some rows, in place of their answers."""
        prompts = copy.copy(self)
        prompts.encoded = list(self.encoded)
        for row, ids in tokens.items():
            prompts.encoded[row] = replace(self.encoded[row], answers=((*ids, 0),), foils=())
        prompts._start_caches()
        return prompts

    @cached_property
    def unanswered(self) -> "Prompts":
        """With nothing after any prompt."""
        return self.followed_by({number: () for number, row in enumerate(self.encoded) if row.branches})

    @property
    def baseline(self) -> str:
        """The prompts that means are taken over."""
        return "corrupt" if self.corruptions else "clean"

    def check_column(self, on: str) -> None:
        self.check_has(on)
        choose("prompts", on, self.columns)

    def indices(self, row: int, position: str, on: str = "clean") -> list[int]:
        """The tokens that a position means in one prompt, counting the BOS."""
        self._check_names(position)
        with located(self.task.place(row)):
            return Locator(self.encoded[row], self.decode).tokens(position, on)

    def _check_names(self, position: str) -> None:
        for name in position_names(position):
            self.check_has(name)
        for name in (name for name in position_names(position) if name not in self.names):
            lacking = [index for index, row in enumerate(self.task) if f"@{name}" not in row]
            if 0 < len(lacking) < len(self.task):
                raise InputError(f"{self.task.place(lacking[0])} has no @{name}, and a position must be in every row.")
            choose("position", name, self.names)

    def _single(self, position: str | None) -> bool:
        """Whether the position is one token in every prompt of every row. A list or a range never is."""
        if position is None or "," in position or ":" in position:
            return False
        if (name := split_position(position)[0]).partition(".")[0] == "DIFF":
            rows = range(len(self.encoded))
            return all(len(self.indices(row, name, on)) == 1 for row in rows for on in self.columns)
        return all(len(named[name]) == 1 for row in self.encoded for named in row.named.values() if name in named)

    def unequal(self, rows: Iterable[int]) -> list[int]:
        """The rows whose clean and corrupt prompts differ in length."""
        return [row for row in rows if len(self.encoded[row].prompts["corrupt"]) != self.encoded[row].length]

    def _lines_up(self, rows: tuple[int, ...], on: str) -> bool:
        """Whether these prompts match the clean ones index by index."""
        self.check_column(on)
        return all(self.encoded[row].lines_up("clean", on) for row in rows)

    def chunk(self, rows: tuple[int, ...], on: str = "clean") -> Chunk:
        """Prompts that line up with the clean ones share their chunk."""
        return self._chunk(rows, "clean" if self.lines_up(rows, on) else on)

    def _new_chunk(self, rows: tuple[int, ...], on: str) -> Chunk:
        return Chunk([self.encoded[row] for row in rows], on)

    def _counterparts(self, rows: tuple[int, ...], on: str, source: str) -> np.ndarray:
        """[rows, tokens] of one chunk: each token's counterpart in the other. The answers' tokens match in order."""
        found = np.zeros(self.chunk(rows, on).real.shape, np.int64)
        for own, row in zip(found, (self.encoded[row] for row in rows), strict=True):
            listed = [*aligned(row, on, source), *range(len(row.prompts[source]), sum(row.extent(source)))]
            own[: len(listed)] = listed
        return found

    def _where(self, rows: tuple[int, ...], position: str | None, on: str) -> Mask:
        if (chunk := self.chunk(rows, on)).on != on:
            return self.where(rows, position, chunk.on)
        if position is None:
            return chunk.real
        mask = np.zeros_like(chunk.real)
        for index, row in enumerate(rows):
            mask[index, self.indices(row, position, on)] = True
        return mask
