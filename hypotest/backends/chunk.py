"""The token layout of a few rows.

Each row is its prompt, then one branch for each distinct beginning of an answer of several tokens, then padding. A
branch sees the prompt and itself, so every answer is scored in one pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypotest.backends.program import Mask

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Encoded:
    """One row in tokens. Prompts and positions include the BOS, if there is one."""

    prompts: Mapping[str, Ids]
    answers: tuple[Ids, ...] = ()
    foils: tuple[Ids, ...] = ()
    named: tuple[tuple[str, int], ...] = ()
    bos: bool = False

    @property
    def length(self) -> int:
        return len(self.prompts["clean"])

    @cached_property
    def branches(self) -> list[Ids]:
        return list(dict.fromkeys(answer[:-1] for answer in self.answers + self.foils if len(answer) > 1))

    @cached_property
    def extent(self) -> tuple[int, ...]:
        """The lengths of the prompt and of each branch."""
        return (self.length, *map(len, self.branches))

    @property
    def shape(self) -> tuple[object, ...]:
        """Rows of one shape can be averaged token by token."""
        return self.extent, self.named

    def predictors(self, answer: Ids) -> list[int]:
        """For each of the answer's tokens, which scored token predicts it: 0 is END, and the branches follow."""
        if len(answer) == 1:
            return [0]
        start = 1 + sum(self.extent[1 : 1 + self.branches.index(answer[:-1])])
        return [0, *range(start, start + len(answer) - 1)]


@dataclass(frozen=True)
class Targets:
    """Answers as arrays [rows, alternatives, tokens], padded."""

    ids: np.ndarray
    predictors: np.ndarray
    real: Mask


@dataclass(frozen=True)
class Sequences:
    """A chunk as ordinary sequences, padded on the right: each is a prompt and at most one of its branches."""

    rows: np.ndarray  # [sequences]
    columns: np.ndarray  # [sequences, length]: each token's column in the chunk
    real: Mask

    def of(self, array: np.ndarray) -> np.ndarray:
        """From [rows, tokens], with zeros as padding."""
        return array[self.rows[:, None], self.columns] * self.real


class Chunk:
    """Arrays are [rows, tokens]."""

    def __init__(self, rows: Sequence[Encoded]) -> None:
        self.rows = rows
        shape = len(rows), max(sum(row.extent) for row in rows)
        self.positions, self._branch = np.zeros(shape, np.int64), np.full(shape, -1)
        for index, row in enumerate(rows):
            column = 0
            for branch, length in enumerate(row.extent):
                self.positions[index, column : column + length] = np.arange(length) + (row.length if branch else 0)
                self._branch[index, column : column + length] = branch
                column += length
        self.real: Mask = self._branch >= 0
        self.ends = np.array([row.length - 1 for row in rows])
        self.scored: Mask = self.real & (np.arange(shape[1]) >= self.ends[:, None])
        self._ids: dict[str, np.ndarray] = {}

    def ids(self, column: str) -> np.ndarray:
        if column not in self._ids:
            ids = self._ids[column] = np.zeros(self.real.shape, np.int64)
            ids[self.real] = [
                token for row in self.rows for part in (row.prompts[column], *row.branches) for token in part
            ]
        return self._ids[column]

    def key(self, column: str) -> tuple[object, ...]:
        """What the activations on one column of prompts depend on."""
        return self.real.shape, self._branch.tobytes(), self.ids("clean").tobytes(), self.ids(column).tobytes()

    @cached_property
    def sees(self) -> Mask:
        """[rows, token that looks, token that is seen]."""
        seen = self._branch[:, None]
        return np.tri(self.real.shape[1], dtype=bool) & ((seen == 0) | (seen == self._branch[:, :, None]))

    def sees_within(self, window: int | None) -> Mask:
        """The same in a layer with this sliding window."""
        if window is None or window >= self.real.shape[1]:
            return self.sees
        return self.sees & (self.positions[:, :, None] - self.positions[:, None] < window)

    @cached_property
    def scored_columns(self) -> np.ndarray:
        """[rows, scored tokens]: END, then the branches. A row with fewer repeats its last."""
        counts = self.scored.sum(axis=1)
        return self.ends[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)

    @cached_property
    def sequences(self) -> "Sequences":
        listed = [
            (index, np.flatnonzero(np.isin(self._branch[index], (0, branch))))
            for index, row in enumerate(self.rows)
            for branch in range(1, max(2, len(row.extent)))
        ]
        columns = np.full((len(listed), max(len(own) for _, own in listed)), -1)
        for padded, (_, own) in zip(columns, listed, strict=True):
            padded[: len(own)] = own
        return Sequences(np.array([index for index, _ in listed]), np.maximum(columns, 0), columns >= 0)

    @cached_property
    def answers(self) -> Targets:
        return self._targets([row.answers for row in self.rows])

    @cached_property
    def foils(self) -> Targets:
        return self._targets([row.foils for row in self.rows])

    def _targets(self, answers: list[tuple[Ids, ...]]) -> Targets:
        longest = max((len(answer) for listed in answers for answer in listed), default=1)
        shape = len(answers), max(1, *map(len, answers)), longest
        targets = Targets(np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape, bool))
        for index, (row, listed) in enumerate(zip(self.rows, answers, strict=True)):
            for number, answer in enumerate(listed):
                place = index, number, slice(len(answer))
                targets.ids[place], targets.predictors[place], targets.real[place] = (
                    answer,
                    row.predictors(answer),
                    True,
                )
        return targets
