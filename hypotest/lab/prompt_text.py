"""A prompt of any form as the text that the model reads, with its tokens."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from jinja2 import TemplateError

from hypotest.backends.chunk import Ids
from hypotest.core.errors import InputError
from hypotest.data.prompts import Chat, Prompt, TokenIds


class PromptText(NamedTuple):
    """`offsets` are each token's characters. A BOS typed before a text is cut off; a chat or ids keep theirs."""

    text: str
    ids: Ids
    offsets: Sequence[tuple[int, int]]
    starts_with_bos: bool = False


class PromptTexts(dict[Prompt, PromptText]):
    """Texts are tokenised at once, and other prompts when they are looked up, so that an error can name its row."""

    def __init__(self, tokenizer: Any, prompts: Iterable[Prompt]) -> None:
        self._tokenizer = tokenizer
        if texts := list({prompt for prompt in prompts if isinstance(prompt, str)}):
            self.update(zip(texts, self._tokenised(list(map(self.without_bos, texts))), strict=True))

    def __missing__(self, prompt: Prompt) -> PromptText:
        if isinstance(prompt, str):
            return self._tokenised([self.without_bos(prompt)])[0]
        found = self._decoded(prompt) if isinstance(prompt, TokenIds) else self._tokenised([self._rendered(prompt)])[0]
        self[prompt] = found._replace(starts_with_bos=found.ids[:1] == (self._tokenizer.bos_token_id,))
        return self[prompt]

    def without_bos(self, text: str) -> str:
        return text.removeprefix(self._tokenizer.bos_token or "")

    def known_ids(self, given: TokenIds) -> Ids:
        if (largest := max(given.ids)) >= (size := len(self._tokenizer)):
            raise InputError(
                f"there is no token {largest}: this tokenizer's ids are 0 to {size - 1}. Name the model that the ids "
                "were made for (model=, --model)."
            )
        return given.ids

    def _tokenised(self, texts: list[str]) -> list[PromptText]:
        found = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return list(map(PromptText, texts, map(tuple, found["input_ids"]), found["offset_mapping"]))

    def _decoded(self, prompt: TokenIds) -> PromptText:
        """Each start of the prompt is decoded, as a token alone may lose its space or hold part of a character."""
        ids = self.known_ids(prompt)
        starts = self._tokenizer.decode([list(ids[: end + 1]) for end in range(len(ids))])
        return PromptText(starts[-1], ids, list(pairwise(accumulate(map(len, starts), max, initial=0))))

    def _rendered(self, chat: Chat) -> str:
        if not self._tokenizer.chat_template:
            raise InputError(
                "the prompt is a list of chat messages, and this model's tokenizer has no chat template. Name a chat "
                "model (model=, --model), or give the prompt as text."
            )
        ending = {"continue_final_message" if chat.continued else "add_generation_prompt": True}
        try:
            return self._tokenizer.apply_chat_template(chat.as_list(), tokenize=False, **ending)
        except (TemplateError, ValueError) as error:
            raise InputError(f"the model's chat template refuses these messages: {error}") from error
