"""What a back end is, and how runs are divided into batches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from hypotest.backends.chunk import Chunk
from hypotest.backends.program import Point, Program


class Output(NamedTuple):
    """The end of some `runs`, as [runs, rows, scored tokens, ...]: the logits, or else the normed final stream."""

    runs: list[int]
    values: Tensor
    are_logits: bool = False


@dataclass(frozen=True)
class Budget:
    """What one batch may hold: so many tokens, or so many bytes of the programs' scratch memory."""

    tokens: int
    scratch: float

    def split(self, tokens: np.ndarray, programs: Sequence[Program]) -> Iterator[slice]:
        """Consecutive runs, of these numbers of tokens, that fit together; or a single run."""
        start, total = 0, 0.0
        for index, (count, program) in enumerate(zip(tokens, programs, strict=True)):
            share = count / self.tokens + program.scratch / self.scratch
            if index > start and total + share > 1:
                yield slice(start, index)
                start, total = index, 0.0
            total += share
        yield slice(start, len(tokens))


class Backend(Protocol):
    stored: list[Point]  # what it needs of a base run

    def run(self, chunk: Chunk, programs: Sequence[Program], budget: Budget, scored: bool) -> Iterator[Output]:
        """Run the programs. If they are `scored`, yield each batch's output; otherwise only their ops matter."""


def by_base(programs: Sequence[Program]) -> list[list[int]]:
    """The indices of the programs that share each base run."""
    groups: dict[int, list[int]] = defaultdict(list)
    for index, program in enumerate(programs):
        groups[id(program.base)].append(index)
    return list(groups.values())
