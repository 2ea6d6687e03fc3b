"""Turns one row's prompts and answers into tokens."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from hypotest.backends.chunk import Encoded, Ids
from hypotest.core.errors import InputError
from hypotest.data import auto_circuit
from hypotest.data.answers import Answer, alternatives, word_of
from hypotest.data.prompts import Chat, Prompt, TokenIds
from hypotest.data.rows import Row, each_row, prompt_columns
from hypotest.data.task import Task
from hypotest.lab.named_tokens import Tokenised, named_tokens
from hypotest.lab.prompt_text import PromptTexts

_NO_SPACE_BEFORE = tuple(".,;:!?)]}\n\t")
_NO_SPACE_AFTER = re.compile(r"([\s(\[{]|[\w)]=)\Z")  # "Answer: (" and "2+2=", but not "2 + 2 ="
_STRAY_SPACE = re.compile(r"\S[ \xa0]+\Z")


class Encoder:
    def __init__(self, task: Task, tokenizer: Any, context: int) -> None:
        self.task, self.tokenizer, self.context, self._positions = task, tokenizer, context, task.positions
        self.corruptions = ["corrupt", *(f"corrupt:{name}" for name in task.corruptions)] if task.has_corrupt else []
        if task.bos and tokenizer.bos_token_id is None and not all(isinstance(row["clean"], Chat) for row in task):
            raise InputError("this model's tokenizer has no BOS token. Pass bos=False to the task.")
        self.answer_ids = cache(self._answer_ids)
        self.texts = PromptTexts(tokenizer, (row[column] for row in task for column in prompt_columns(row)))
        self._bos_counted: bool | None = None  # by the positions of an auto-circuit file

    def encode_all(self) -> list[Encoded]:
        return each_row(((self.task.place(index), row) for index, row in enumerate(self.task)), self.encode)

    def check_has(self, name: str) -> None:
        """Raise if this position, or this column of prompts, needs corrupt prompts and the task has none."""
        if name in ("corrupt", "DIFF"):
            self.task.require("corrupt", "the position DIFF" if name == "DIFF" else "a run or a patch from 'corrupt'")

    def body(self, prompt: Prompt) -> str:
        """A prompt's text without a BOS before it or spaces after it, for telling whether two are the same."""
        return self.texts.without_bos(prompt if isinstance(prompt, str) else self.texts[prompt].text).rstrip(" ")

    def encode(self, row: Row) -> Encoded:
        clean, bos = self.texts[row["clean"]], self._has_bos(row["clean"])
        counted = auto_circuit.bos_counted(row, len(clean.ids) - clean.starts_with_bos, self._bos_counted)
        if auto_circuit.END in row:
            self._bos_counted = counted
        given, given_foils = (alternatives(row.get(column)) for column in ("answer", "foil"))
        own, endings = self._split(row["clean"], given + given_foils)
        tokenised = {"clean": self._tokenised(row["clean"], own, bos)}
        for column in self.corruptions:
            ids = self._before(row[column], given + given_foils, endings)
            tokenised[column] = self._tokenised(row[column], ids, bos)
        tokenised.setdefault("corrupt", tokenised["clean"])
        prompts = {column: (self.tokenizer.bos_token_id,) * bos + found.ids for column, found in tokenised.items()}
        answers, foils = (tuple(dict.fromkeys(ids)) for ids in (endings[: len(given)], endings[len(given) :]))
        if not set(answers).isdisjoint(foils) or not all(answers + foils):
            raise InputError("the tokenizer does not tell the answer from the foil.")
        for column, ids in prompts.items():
            name = "the prompt" if column == "clean" else column
            if not tokenised[column].ids:
                raise InputError(f"{name} has no tokens.")
            if (length := len(ids) + max(map(len, answers + foils), default=1) - 1) > self.context:
                raise InputError(f"{name} takes {length} tokens, and the model's context holds {self.context}.")
        return Encoded(
            prompts, answers, foils, named_tokens(row, self._positions, tokenised, counted, self.decode), bos
        )

    def _has_bos(self, prompt: Prompt) -> bool:
        """A chat template puts one first itself, if its model wants one."""
        if isinstance(prompt, str):
            return self.task.bos or self.texts[prompt].text != prompt
        return self.texts[prompt].starts_with_bos or (self.task.bos and not isinstance(prompt, Chat))

    def _tokenised(self, prompt: Prompt, ids: Ids, bos: bool) -> Tokenised:
        text, _, offsets, first = self.texts[prompt]
        shift = len(text) - len(prompt) if isinstance(prompt, str) else 0
        return Tokenised(text, shift, ids[first:], offsets[first : len(ids)], bos)

    def spelt(self, prompt: Prompt, answer: str) -> str:
        """The answer as it follows the prompt. One space between two words may be typed on either side, or on both."""
        if _STRAY_SPACE.search(answer):
            raise InputError(f"{answer!r} ends in a space, which would be scored as a token of the answer. Remove it.")
        if self.task.join != " ":
            return self.task.join + answer
        if _opens_reply(prompt):
            return answer
        if (text := self.texts[prompt].text).endswith(" "):
            return word_of(answer)
        glued = answer.startswith((" ", *_NO_SPACE_BEFORE)) or _NO_SPACE_AFTER.search(text[-2:])
        return " " * (not glued) + answer

    def _joins(self, prompt: Prompt, answers: list[Any]) -> bool:
        """Whether the prompt ends in whitespace whose tokens depend on the answers."""
        fixed = _opens_reply(prompt) or any(isinstance(part, TokenIds) for part in (prompt, *answers))
        return bool(answers) and not fixed and self.texts[prompt].text[-1:].isspace()

    def _split(self, prompt: Prompt, answers: list[Any]) -> tuple[Ids, list[Ids]]:
        """The tokens of a prompt, and of each answer.

        How whitespace at a prompt's end is tokenised depends on what follows. So the joined texts are tokenised, and
        the prompt is the tokens within it that they all share.
        """
        text = self.texts[prompt].text
        if not self._joins(prompt, answers):
            return self.texts[prompt].ids, [self._ending(prompt, answer) for answer in answers]
        texts = [text + self.spelt(prompt, answer) for answer in answers]
        joined = self.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        wholes = [tuple(ids) for ids in joined["input_ids"]]
        shared = min(sum(end <= len(text) for _, end in offsets) for offsets in joined["offset_mapping"])
        while len({ids[:shared] for ids in wholes}) > 1:
            shared -= 1
        return wholes[0][:shared], [ids[shared:] for ids in wholes]

    def _before(self, prompt: Prompt, answers: list[Any], endings: list[Ids]) -> Ids:
        """A corrupt prompt's tokens. Whitespace at its end is left out only if the answer's tokens hold it."""
        if self._joins(prompt, answers):
            text = self.texts[prompt].text + self.spelt(prompt, answers[0])
            ids = tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
            if ids[-len(endings[0]) :] == endings[0]:
                return ids[: -len(endings[0])]
        return self.texts[prompt].ids

    def _ending(self, prompt: Prompt, answer: Answer) -> Ids:
        if isinstance(answer, TokenIds):
            return self.texts.known_ids(answer)
        return self.answer_ids(self.spelt(prompt, answer))

    def _answer_ids(self, text: str) -> Ids:
        """After a line break, since some tokenizers put a space in front of a text that stands alone."""
        texts = ["\n", "\n" + text, text]
        anchor, anchored, alone = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        return tuple(anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else alone)

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [self.tokenizer.decode([token]) for token in ids]


def _opens_reply(prompt: Prompt) -> bool:
    return isinstance(prompt, Chat) and not prompt.continued
