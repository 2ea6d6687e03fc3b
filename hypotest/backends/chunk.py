"""The token layout of a few rows.

Each row is its prompt, then one branch for each distinct beginning of an answer of several tokens, then padding. A
branch sees the prompt and itself, so every answer is scored in one pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hypotest.backends.program import Mask

Ids = tuple[int, ...]
Named = Mapping[str, Ids]  # each position's tokens in one prompt, and for a template's slot `NAME.first` too


@dataclass(frozen=True)
class Encoded:
    """One row in tokens. Prompts and positions include the BOS, if there is one."""

    prompts: Mapping[str, Ids]
    answers: tuple[Ids, ...] = ()
    foils: tuple[Ids, ...] = ()
    named: Mapping[str, Named] = field(default_factory=dict)
    bos: bool = False

    @property
    def length(self) -> int:
        """Of the clean prompt."""
        return len(self.prompts["clean"])

    @cached_property
    def branches(self) -> list[Ids]:
        return list(dict.fromkeys(answer[:-1] for answer in self.answers + self.foils if len(answer) > 1))

    def extent(self, on: str) -> tuple[int, ...]:
        """The lengths of the prompt and of each branch."""
        return (len(self.prompts[on]), *map(len, self.branches))

    @cached_property
    def most_tokens(self) -> int:
        """In the layout of any of its prompts."""
        return max(sum(self.extent(on)) for on in self.prompts)

    def places(self, on: str) -> Named:
        return self.named.get(on, {})

    def shape(self, on: str) -> tuple[object, ...]:
        """Prompts of one shape can be averaged token by token."""
        return self.extent(on), tuple(place for place in self.places(on).items() if place[0].isidentifier())

    def lines_up(self, one: str, other: str) -> bool:
        """Whether two of the prompts match index by index."""
        return len(self.prompts[one]) == len(self.prompts[other]) and self.places(one) == self.places(other)

    def predictors(self, answer: Ids) -> list[int]:
        """For each of the answer's tokens, which scored token predicts it: 0 is END, and the branches follow."""
        if len(answer) == 1:
            return [0]
        start = 1 + sum(map(len, self.branches[: self.branches.index(answer[:-1])]))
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
    """Laid out for the prompts `on`, and so for any others of the same lengths. Arrays are [rows, tokens]."""

    def __init__(self, rows: Sequence[Encoded], on: str = "clean") -> None:
        self.rows, self.on, extents = rows, on, [row.extent(on) for row in rows]
        shape = len(rows), max(map(sum, extents))
        self.positions, self._branch = np.zeros(shape, np.int64), np.full(shape, -1)
        for index, extent in enumerate(extents):
            column = 0
            for branch, length in enumerate(extent):
                self.positions[index, column : column + length] = np.arange(length) + (extent[0] if branch else 0)
                self._branch[index, column : column + length] = branch
                column += length
        self.real: Mask = self._branch >= 0
        self.width = shape[1]  # how many columns attention can look at
        self.ends = np.array([extent[0] - 1 for extent in extents])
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
        return self.real.shape, self._branch.tobytes(), self.ids(self.on).tobytes(), self.ids(column).tobytes()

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
            for branch in range(1, 1 + max(1, len(row.branches)))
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
