"""Which tokens a row's position columns mean."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hypotest.backends.chunk import Ids
from hypotest.core.errors import InputError
from hypotest.data.positions import Character
from hypotest.data.rows import Row


class Tokenised(NamedTuple):
    """One prompt without its BOS. A character of the row's own text is `shift` further on in `text`."""

    text: str
    shift: int
    ids: Ids
    offsets: Sequence[tuple[int, int]]
    bos: bool


def named_tokens(
    row: Row,
    names: Sequence[str],
    prompts: Mapping[str, Tokenised],
    bos_counted: bool,
    decode: Callable[[Ids], list[str]],
) -> tuple[tuple[str, int], ...]:
    """Each name with its token, counting the BOS. `bos_counted` says whether the row's own indices count it."""
    clean = prompts["clean"]

    def index(name: str) -> int:
        if isinstance(given := row[f"@{name}"], Character):
            return max(
                (i for i, (start, _) in enumerate(clean.offsets) if start <= given.index + clean.shift), default=0
            )
        if given - bos_counted >= len(clean.ids):
            raise InputError(
                f"@{name} is {given}, but the prompt's tokens are 0 to {len(clean.ids) - 1}, not counting BOS: "
                + " ".join(f"{index}:{token!r}" for index, token in enumerate(decode(clean.ids)))
            )
        return given - bos_counted

    return tuple((name, index(name) + clean.bos) for name in names)
