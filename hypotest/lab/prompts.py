"""A task in tokens: prompts, answers, and the tokens that each position means."""

import copy
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any

import numpy as np

from hypotest.backends.chunk import Chunk, Encoded, Ids
from hypotest.backends.program import Mask
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import BUILT_IN_POSITIONS, split_position
from hypotest.data.task import Task
from hypotest.lab.encoding import Encoder


class Prompts(Encoder):
    """Every row is checked at construction, so that a bad one stops a run before any weights load."""

    def __init__(self, task: Task, tokenizer: Any, context: int) -> None:
        super().__init__(task, tokenizer, context)
        self.names, self.columns = [*BUILT_IN_POSITIONS, *task.positions], ["clean", *self.corruptions]
        self.encoded = self.encode_all()
        self._start_caches()
        for index, row in enumerate(self.encoded):
            for column, ids in row.prompts.items():
                if len(ids) != row.length:
                    raise InputError(f"{task.place(index)}: {self._misaligned(row.prompts['clean'], ids, column)}")

    def _start_caches(self) -> None:
        self.chunk = lru_cache(maxsize=64)(self._chunk)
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

    def _misaligned(self, clean: Ids, other: Ids, column: str) -> str:
        lines = [f"  {name:<{len(column)}} " for name in ("clean", column)]
        for _, a, b, c, d in SequenceMatcher(None, clean, other, autojunk=False).get_opcodes():
            cells = ["".join(f"|{repr(t)[1:-1]}" for t in self.decode(ids)) for ids in (clean[a:b], other[c:d])]
            lines = [line + cell.ljust(max(map(len, cells))) for line, cell in zip(lines, cells, strict=True)]
        return (
            f"clean has {len(clean)} tokens and {column} has {len(other)}. Patching needs the same number; choose "
            f"words with as many tokens as those they replace.\n{lines[0]}|\n{lines[1]}|"
        )

    def indices(self, row: int, position: str) -> list[int]:
        """The tokens that a position means in one row, counting the BOS."""
        encoded, (name, offset) = self.encoded[row], split_position(position)
        self.check_has(name)
        if name == "DIFF":
            pairs = zip(encoded.prompts["clean"], encoded.prompts["corrupt"], strict=True)
            anchors = [index for index, (clean, corrupt) in enumerate(pairs) if clean != corrupt]
        elif name == "BOS" and not encoded.bos:
            raise InputError(f"{self.task.place(row)}: there is no position BOS, as the task has bos=False.")
        else:
            known = {"": int(encoded.bos), "BOS": 0, "END": encoded.length - 1, **dict(encoded.named)}
            if name not in known:
                lacking = [index for index, other in enumerate(self.task) if f"@{name}" not in other]
                if len(lacking) < len(self.task):
                    raise InputError(
                        f"{self.task.place(lacking[0])} has no @{name}, and a position must be in every row."
                    )
                choose("position", name, self.names)
            anchors = [known[name]]
        if not all(0 <= anchor + offset < encoded.length for anchor in anchors):
            tokens = self.decode(encoded.prompts["clean"])
            raise InputError(f"{self.task.place(row)}: the position {position} is outside the prompt {tokens}.")
        return [anchor + offset for anchor in anchors]

    def _single(self, position: str | None) -> bool:
        """Whether the position is one token in every row."""
        if position is None or split_position(position)[0] != "DIFF":
            return position is not None
        return all(len(self.indices(row, position)) == 1 for row in range(len(self.encoded)))

    def _chunk(self, rows: tuple[int, ...]) -> Chunk:
        return Chunk([self.encoded[row] for row in rows])

    def _where(self, rows: tuple[int, ...], position: str | None) -> Mask:
        if position is None:
            return self.chunk(rows).real
        mask = np.zeros_like(self.chunk(rows).real)
        for index, row in enumerate(rows):
            mask[index, self.indices(row, position)] = True
        return mask
