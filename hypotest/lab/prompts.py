"""A task in tokens: prompts, answers, and the tokens that each position means."""

import copy
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any

import numpy as np

from hypotest.backends.chunk import Chunk, Encoded, Ids
from hypotest.backends.program import Mask
from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import BUILT_IN_POSITIONS, split_position
from hypotest.data import auto_circuit
from hypotest.data.rows import Character, Row, alternatives, prompt_columns, word_of
from hypotest.data.task import Task

_NO_SPACE_BEFORE = tuple(".,;:!?)]}\n\t")
_NO_SPACE_AFTER = re.compile(r"([\s(\[{]|[\w)]=)\Z")  # "Answer: (" and "2+2=", but not "2 + 2 ="
_STRAY_SPACE = re.compile(r"\S[ \xa0]+\Z")


class Prompts:
    """Every row is checked at construction, so that a bad one stops a run before any weights load."""

    def __init__(self, task: Task, tokenizer: Any, context: int) -> None:
        self.task, self.tokenizer, self._context = task, tokenizer, context
        self.names = [*BUILT_IN_POSITIONS, *task.positions]
        self.columns = ["clean", "corrupt", *(f"corrupt:{name}" for name in task.corruptions)]
        if task.bos and tokenizer.bos_token_id is None:
            raise InputError("this model's tokenizer has no BOS token. Pass bos=False to the task.")
        self.answer_ids = cache(self._answer_ids)
        self._start_caches()
        texts = list({self._typed(row[column]) for row in task for column in prompt_columns(row)})
        tokenised = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        self._ids = dict(zip(texts, map(tuple, tokenised["input_ids"]), strict=True))
        self._offsets = dict(zip(texts, tokenised["offset_mapping"], strict=True))
        self._bos_counted: bool | None = None  # by the positions of an auto-circuit file
        self.encoded: list[Encoded] = []
        for index, row in enumerate(task):
            with located(task.place(index)):
                self.encoded.append(self._encode(row))

    def _start_caches(self) -> None:
        self.chunk = lru_cache(maxsize=64)(self._chunk)
        self.where = lru_cache(maxsize=1024)(self._where)
        self.single = cache(self._single)

    def of_tokens(self, sequences: list[Ids]) -> "Prompts":
        """These token ids as prompts, in place of the task's."""
        if not sequences or not all(0 < len(ids) <= self._context and min(ids) >= 0 for ids in sequences):
            raise InputError(f"give at least one sequence, each of 1 to {self._context} token ids.")
        prompts = copy.copy(self)
        prompts.names, prompts.columns = list(BUILT_IN_POSITIONS), ["clean", "corrupt"]
        prompts.encoded = [Encoded({"clean": ids, "corrupt": ids}) for ids in sequences]
        prompts._start_caches()
        return prompts

    def body(self, text: str) -> str:
        """A prompt without a BOS typed before it or spaces after it, for telling whether two are the same."""
        return self._typed(text).rstrip(" ")

    def _typed(self, text: str) -> str:
        return text.removeprefix(self.tokenizer.bos_token or "")

    def _encode(self, row: Row) -> Encoded:
        clean = self._typed(row["clean"])
        bos = self.task.bos or clean != row["clean"]
        counted = auto_circuit.bos_counted(row, len(self._ids[clean]), self._bos_counted)
        if auto_circuit.END in row:
            self._bos_counted = counted
        given = [alternatives(row.get(column)) for column in ("answer", "foil")]
        own, endings = self._split(clean, [self.spelt(clean, text) for texts in given for text in texts])
        start = (self.tokenizer.bos_token_id,) * bos
        prompts = {"clean": start + own}
        for column in self.columns[1:]:
            prompts[column] = start + self._before(self._typed(row[column]), given[0][0], endings[0])
            if len(prompts[column]) != len(prompts["clean"]):
                raise InputError(self._misaligned(prompts["clean"], prompts[column], column))
        if not own:
            raise InputError("the prompt has no tokens.")
        answers, foils = (tuple(dict.fromkeys(ids)) for ids in (endings[: len(given[0])], endings[len(given[0]) :]))
        if not set(answers).isdisjoint(foils) or not all(answers + foils):
            raise InputError("the tokenizer does not tell the answer from the foil.")
        if (length := len(prompts["clean"]) + max(map(len, answers + foils)) - 1) > self._context:
            raise InputError(f"the prompt takes {length} tokens, and the model's context holds {self._context}.")
        named = {name: self._index(row, name, own, counted) + bos for name in self.names[len(BUILT_IN_POSITIONS) :]}
        return Encoded(prompts, answers, foils, tuple(named.items()), bos)

    def spelt(self, prompt: str, answer: str) -> str:
        """The answer as it follows the prompt. One space between two words may be typed on either side, or on both."""
        if _STRAY_SPACE.search(answer):
            raise InputError(f"{answer!r} ends in a space, which would be scored as a token of the answer. Remove it.")
        if self.task.join != " ":
            return self.task.join + answer
        if prompt.endswith(" "):
            return word_of(answer)
        glued = answer.startswith((" ", *_NO_SPACE_BEFORE)) or _NO_SPACE_AFTER.search(prompt[-2:])
        return " " * (not glued) + answer

    def _split(self, prompt: str, answers: list[str]) -> tuple[Ids, list[Ids]]:
        """The tokens of a prompt, and of each answer.

        How whitespace at a prompt's end is tokenised depends on what follows. So the joined texts are tokenised, and
        the prompt is the tokens within it that they all share.
        """
        if not prompt[-1:].isspace():
            return self._ids[prompt], [self.answer_ids(answer) for answer in answers]
        texts = [prompt + answer for answer in answers]
        joined = self.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        wholes = [tuple(ids) for ids in joined["input_ids"]]
        shared = min(sum(end <= len(prompt) for _, end in offsets) for offsets in joined["offset_mapping"])
        while len({ids[:shared] for ids in wholes}) > 1:
            shared -= 1
        return wholes[0][:shared], [ids[shared:] for ids in wholes]

    def _before(self, prompt: str, answer: str, ending: Ids) -> Ids:
        """A corrupt prompt's tokens. Whitespace at its end is left out only if the answer's tokens hold it."""
        if prompt[-1:].isspace():
            text = prompt + self.spelt(prompt, answer)
            ids = tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
            if ids[-len(ending) :] == ending:
                return ids[: -len(ending)]
        return self._ids[prompt]

    def _answer_ids(self, text: str) -> Ids:
        """After a line break, since some tokenizers put a space in front of a text that stands alone."""
        texts = ["\n", "\n" + text, text]
        anchor, anchored, alone = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        return tuple(anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else alone)

    def _index(self, row: Row, name: str, ids: Ids, bos_counted: bool) -> int:
        text, given = self._typed(row["clean"]), row[f"@{name}"]
        if isinstance(given, Character):
            character = given.index - (len(row["clean"]) - len(text))
            offsets = self._offsets[text][: len(ids)]
            return max((i for i, (start, _) in enumerate(offsets) if start <= character), default=0)
        if given - bos_counted >= len(ids):
            raise InputError(
                f"@{name} is {given}, but the prompt's tokens are 0 to {len(ids) - 1}, not counting BOS: "
                + " ".join(f"{index}:{token!r}" for index, token in enumerate(self.decode(ids)))
            )
        return given - bos_counted

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [self.tokenizer.decode([token]) for token in ids]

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
