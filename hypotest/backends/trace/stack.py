"""One dense batch: a chunk's sequences, repeated for each of several runs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.chunk import Chunk
from hypotest.backends.ops import Ops
from hypotest.backends.past import Step
from hypotest.backends.program import At, Mask, Point, Program


class Stack:
    """The model's tensors are [runs * sequences, length, ...]. Ops see them flat, with one axis of tokens."""

    def __init__(self, chunk: Chunk, programs: Sequence[Program], device: torch.device) -> None:
        self.chunk, self.programs, self.device = chunk, programs, device
        self.base, self.sequences = programs[0].base, chunk.sequences
        self.shape = len(programs) * len(self.sequences.rows), self.sequences.real.shape[1]
        self.ops = Ops(programs, self.tensor(chunk.positions))
        self._found: dict[bytes, Tensor] = {}

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def repeated(self, array: np.ndarray) -> Tensor:
        """[sequences, length], once for each run."""
        return self.tensor(array).repeat(len(self.programs), 1)

    @property
    def inputs(self) -> dict[str, Any]:
        ids, mask = self.repeated(self.sequences.of(self.base.ids)), self.repeated(self.sequences.real).long()
        inputs = {"input_ids": ids, "attention_mask": mask, "use_cache": False, "return_dict": True}
        return inputs | {"position_ids": self.repeated(self.chunk.positions)} if self.decodes else inputs

    @property
    def decodes(self) -> bool:
        return isinstance(self.chunk, Step)

    def freeze(self, layers: range) -> None:
        self.ops = Ops([program.thawed(self.chunk.real, layers) for program in self.programs], self.ops.positions)

    def find(self, run: int, where: Mask) -> tuple[Tensor, At]:
        if (key := where.tobytes()) not in self._found:
            sequences, tokens = np.nonzero(self.sequences.of(where))
            at = self.sequences.rows[sequences], self.sequences.columns[sequences, tokens]
            self._found[key] = self.tensor(np.stack([sequences * self.shape[1] + tokens, *at]))
        places, rows, columns = self._found[key]
        return places + run * self.sequences.real.size, (rows, columns)

    def edit(self, point: Point, flat: Tensor) -> Tensor:
        return self.ops.apply(point, flat, self.find)

    def of(self, base: Tensor) -> Tensor:
        """A base tensor [rows, tokens, width] in the model's layout."""
        rows, columns = self.tensor(self.sequences.rows), self.tensor(self.sequences.columns)
        return base[rows[:, None], columns].repeat(len(self.programs), 1, 1)

    @cached_property
    def scored(self) -> Tensor:
        """The flat places [runs, rows, scored tokens] of the tokens whose logits are needed."""
        sequences, places = self.sequences, np.zeros(self.chunk.real.shape, np.int64)
        number, token = np.nonzero(sequences.real)
        places[sequences.rows[number], sequences.columns[number, token]] = number * self.shape[1] + token
        first = np.take_along_axis(places, self.chunk.scored_columns, axis=1)
        return self.tensor(first + sequences.real.size * np.arange(len(self.programs))[:, None, None])
