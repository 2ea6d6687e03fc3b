"""Turns one row's prompts and answers into tokens."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from hypotest.backends.chunk import Encoded, Ids
from hypotest.core.errors import InputError, located
from hypotest.data import auto_circuit
from hypotest.data.rows import Row, alternatives, prompt_columns, word_of
from hypotest.data.task import Task
from hypotest.lab.named_tokens import Tokenised, named_tokens

_NO_SPACE_BEFORE = tuple(".,;:!?)]}\n\t")
_NO_SPACE_AFTER = re.compile(r"([\s(\[{]|[\w)]=)\Z")  # "Answer: (" and "2+2=", but not "2 + 2 ="
_STRAY_SPACE = re.compile(r"\S[ \xa0]+\Z")


class Encoder:
    def __init__(self, task: Task, tokenizer: Any, context: int) -> None:
        self.task, self.tokenizer, self.context, self._positions = task, tokenizer, context, task.positions
        self.corruptions = ["corrupt", *(f"corrupt:{name}" for name in task.corruptions)]
        if task.bos and tokenizer.bos_token_id is None:
            raise InputError("this model's tokenizer has no BOS token. Pass bos=False to the task.")
        self.answer_ids = cache(self._answer_ids)
        texts = list({self._typed(row[column]) for row in task for column in prompt_columns(row)})
        tokenised = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        self._ids = dict(zip(texts, map(tuple, tokenised["input_ids"]), strict=True))
        self._offsets = dict(zip(texts, tokenised["offset_mapping"], strict=True))
        self._bos_counted: bool | None = None  # by the positions of an auto-circuit file

    def encode_all(self) -> list[Encoded]:
        encoded = []
        for index, row in enumerate(self.task):
            with located(self.task.place(index)):
                encoded.append(self.encode(row))
        return encoded

    def body(self, text: str) -> str:
        """A prompt without a BOS typed before it or spaces after it, for telling whether two are the same."""
        return self._typed(text).rstrip(" ")

    def _typed(self, text: str) -> str:
        return text.removeprefix(self.tokenizer.bos_token or "")

    def encode(self, row: Row) -> Encoded:
        clean = self._typed(row["clean"])
        bos = self.task.bos or clean != row["clean"]
        counted = auto_circuit.bos_counted(row, len(self._ids[clean]), self._bos_counted)
        if auto_circuit.END in row:
            self._bos_counted = counted
        given = [alternatives(row.get(column)) for column in ("answer", "foil")]
        own, endings = self._split(clean, [self.spelt(clean, text) for texts in given for text in texts])
        start = (self.tokenizer.bos_token_id,) * bos
        prompts = {"clean": start + own}
        for column in self.corruptions:
            prompts[column] = start + self._before(self._typed(row[column]), given[0][0], endings[0])
        if not own:
            raise InputError("the prompt has no tokens.")
        answers, foils = (tuple(dict.fromkeys(ids)) for ids in (endings[: len(given[0])], endings[len(given[0]) :]))
        if not set(answers).isdisjoint(foils) or not all(answers + foils):
            raise InputError("the tokenizer does not tell the answer from the foil.")
        if (length := len(prompts["clean"]) + max(map(len, answers + foils)) - 1) > self.context:
            raise InputError(f"the prompt takes {length} tokens, and the model's context holds {self.context}.")
        tokenised = {column: self._tokenised(row[column], ids, bos) for column, ids in prompts.items()}
        return Encoded(
            prompts, answers, foils, named_tokens(row, self._positions, tokenised, counted, self.decode), bos
        )

    def _tokenised(self, given: str, ids: Ids, bos: bool) -> Tokenised:
        text = self._typed(given)
        return Tokenised(text, len(text) - len(given), ids[bos:], self._offsets[text][: len(ids) - bos], bos)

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

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [self.tokenizer.decode([token]) for token in ids]
