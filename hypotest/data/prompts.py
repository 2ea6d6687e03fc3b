"""The forms of a prompt: a text, chat messages or token ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from hypotest.core.errors import InputError


@dataclass(frozen=True)
class TokenIds:
    """A prompt or an answer as token ids. The split hashes its `str`, which must therefore stay as it is."""

    ids: tuple[int, ...]

    def __str__(self) -> str:
        return f"token ids {self.as_list()}"

    def as_list(self) -> list[int]:
        return list(self.ids)


@dataclass(frozen=True)
class Chat:
    """Each message's role and content. The split hashes its `str`, which must therefore stay as it is."""

    messages: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return "\n".join(f"{role}: {content}" for role, content in self.messages)

    def as_list(self) -> list[dict[str, str]]:
        return [{"role": role, "content": content} for role, content in self.messages]

    @property
    def continued(self) -> bool:
        """Whether the model goes on with the last message, rather than opening a reply to it."""
        return self.messages[-1][0] == "assistant"

    @property
    def question(self) -> str | None:
        """The user's message, if there is just one and no reply to it."""
        said = [(role, text) for role, text in self.messages if role != "system"]
        return said[0][1] if [role for role, _ in said] == ["user"] else None


Prompt = str | Chat | TokenIds


def as_chat(prompt: Prompt, system: str | None = None) -> Chat:
    """A text as a user's message. A chat stays as it is, but for the `system` prompt."""
    if isinstance(prompt, TokenIds):
        raise InputError("token ids cannot be put in a chat. Give a text or chat messages.")
    messages = (("user", prompt),) if isinstance(prompt, str) else prompt.messages
    if system is not None and messages[0][0] == "system":
        raise InputError(f"a chat has a system prompt of its own, {messages[0][1]!r:.60}. Remove it.")
    return Chat(messages if system is None else (("system", system), *messages))


def asked(prompt: Prompt, request: str) -> Prompt:
    """With a request after the user's last message or, in a text, on a line before it."""
    if isinstance(prompt, str):
        return f"{request}\n{prompt}"
    if isinstance(prompt, TokenIds) or not (
        own := [n for n, (role, _) in enumerate(prompt.messages) if role == "user"]
    ):
        raise InputError("a request can be added to a text or to a chat with a user's message, and this is neither.")
    return Chat(
        tuple((r, f"{text}\n\n{request}" if n == own[-1] else text) for n, (r, text) in enumerate(prompt.messages))
    )


def plain(value: Any) -> Any:
    """Arrays, tensors and tuples as lists, and their numbers as Python's own."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def checked_prompt(column: str, given: Any) -> Prompt:
    value = plain(given)
    if isinstance(value, Chat | TokenIds) or (isinstance(value, str) and value.strip()):
        return value
    if isinstance(value, list) and value:
        if all(is_whole(item) and item >= 0 for item in value):
            return TokenIds(tuple(value))
        if all(isinstance(item, Mapping) for item in value):
            return Chat(tuple(_message(column, item) for item in value))
    raise InputError(
        f"{column} must be a prompt (a text, a list of chat messages or a list of token ids), not {given!r:.80}."
    )


def _message(column: str, given: Mapping[str, Any]) -> tuple[str, str]:
    message = {key: value for key, value in given.items() if value is not None}
    if message.keys() != {"role", "content"} or not all(isinstance(value, str) for value in message.values()):
        raise InputError(
            f'a chat message in {column} has just two texts, as in {{"role": "user", "content": "Hi"}}, not '
            f"{given!r:.80}."
        )
    return message["role"], message["content"]
