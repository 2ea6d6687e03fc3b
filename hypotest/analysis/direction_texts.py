"""The texts on which a direction is fitted: questions as chats, and prompts with their answers."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.core.ordering import in_fixed_order
from hypotest.data.answers import Answer, alternatives, word_of
from hypotest.data.prompts import Chat, Prompt, TokenIds, as_chat, checked_prompt
from hypotest.data.task import Task


def chats_of(questions: Any) -> tuple[list[Prompt], list[Chat]]:
    """As they were given, and as chats."""
    if isinstance(questions, Task):
        placed = [(questions.place(index), row["clean"]) for index, row in enumerate(questions)]
    elif isinstance(questions, str | Mapping) or not isinstance(questions, Iterable):
        raise InputError(f"questions are a list of texts or chats, or an ht.Task, not {questions!r:.60}.")
    else:
        placed = [(f"question {number}", given) for number, given in enumerate(in_fixed_order(questions), 1)]
    if not placed:
        raise InputError("system prompts need at least one question to be read on.")
    prompts, chats = [], []
    for place, given in placed:
        with located(place):
            prompts.append(checked_prompt("it", given))
            chats.append(as_chat(prompts[-1]))
            if any(role == "system" for role, _ in chats[-1].messages):
                raise InputError("it has a system message of its own, where the contrasting ones would go. Remove it.")
    return prompts, chats


def contrast_of(row: Mapping[str, Any]) -> tuple[Answer, Answer]:
    """The first answer and foil, without the punctuation and whitespace that both end with."""
    if missing := [column for column in ("answer", "foil") if column not in row]:
        raise InputError(f"from_answers needs an answer and a foil, and the row has no {missing[0]}.")
    answer, foil = alternatives(row["answer"])[0], alternatives(row["foil"])[0]
    if isinstance(answer, str) and isinstance(foil, str):
        while answer[-1] == foil[-1] and _is_closing(answer[-1]) and answer[:-1].strip() and foil[:-1].strip():
            answer, foil = answer[:-1], foil[:-1]
    return answer, foil


def _is_closing(character: str) -> bool:
    return character.isspace() or character in "`>" or unicodedata.category(character).startswith("P")


def answered(prompt: Prompt, answer: Answer, join: str) -> Prompt:
    if isinstance(prompt, TokenIds) and isinstance(answer, TokenIds):
        return TokenIds(prompt.ids + answer.ids)
    if isinstance(prompt, TokenIds) or isinstance(answer, TokenIds):
        raise InputError("the prompt and its answers are joined, so give all of them as token ids, or none.")
    if isinstance(prompt, str):
        return _joined(prompt, answer, join)
    *earlier, (_, reply) = prompt.messages if prompt.continued else (*prompt.messages, ("assistant", ""))
    return Chat((*earlier, ("assistant", _joined(reply, answer, join))))


def _joined(text: str, answer: str, join: str) -> str:
    """One space goes between the two, on whichever side it was typed, but none opens a reply, a line or a bracket."""
    if join != " ":
        return text + join + answer
    if not text:
        return word_of(answer)
    if text.endswith(("\n", "\t", "(", "[", "{")):
        return text + answer
    return f"{text.rstrip(' ')} {answer.lstrip(' ')}"
