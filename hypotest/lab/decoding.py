"""How text is generated, and what a generation is."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from hypotest.core.errors import InputError, check_count, choose

if TYPE_CHECKING:
    from hypotest.lab.prompts import Prompts


class Generation(str):
    """Generated text. `tokens` holds its ids, with the one that ended it, if any did."""

    tokens: tuple[int, ...]

    @classmethod
    def of(cls, text: str, tokens: Sequence[int]) -> "Generation":
        made = cls(text)
        made.tokens = tuple(tokens)
        return made


@dataclass(frozen=True)
class Decoding:
    """Greedy at a temperature of 0. A sample's random numbers depend on the lab's seed, `seed` and the row alone."""

    max_new_tokens: int = 32
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("max_new_tokens", self.max_new_tokens, 1)
        check_count("top_k", 1 if self.top_k is None else self.top_k, 1)
        check_count("seed", self.seed)
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature is 0 for greedy text, or a number above 0, not {self.temperature!r}.")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise InputError(f"top_p is a probability above 0 and up to 1, not {self.top_p!r}.")
        if not self.temperature and (self.top_k or self.top_p < 1 or self.seed):
            raise InputError("top_k, top_p and seed are for sampling, so give a temperature too, such as 1.")

    @classmethod
    def of(cls, **options: Any) -> "Decoding":
        for name in options:
            choose("option", name, vars(cls()))
        return cls(**options)

    def check_fits(self, prompts: "Prompts", rows: Iterable[int]) -> None:
        lengths = {row: max(map(len, prompts.encoded[row].prompts.values())) for row in rows}
        row = max(lengths, key=lengths.__getitem__)
        if (room := prompts.context - lengths[row]) < self.max_new_tokens:
            raise InputError(
                f"{prompts.task.place(row)}: its {lengths[row]} tokens and {self.max_new_tokens} new ones would pass "
                f"the model's context of {prompts.context}. Shorten it{f', or set max_new_tokens={room}' * (room > 0)}."
            )
