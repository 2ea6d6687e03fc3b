"""Which tokens a row's position columns mean, in each of its prompts."""

import re
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from hypotest.backends.chunk import Ids, Named
from hypotest.core.errors import InputError
from hypotest.data.positions import Character, Place, places_of
from hypotest.data.rows import Row
from hypotest.lab.alignment import by_name, counterparts, span_of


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
) -> dict[str, Named]:
    """For each prompt, each name's tokens, counting the BOS. `bos_counted` says whether the row's indices count it."""
    given: dict[str, dict[str, Ids]] = {column: {} for column in prompts}
    spans, clean = set(), prompts["clean"]
    for name in names:
        for column, place in places_of(row, name).items():
            if column not in prompts:
                continue
            if not isinstance(place, Character):
                label = f"@{name}" if column == "clean" else f"@{name} in {column}"
                given[column][name] = _tokens(label, place, prompts[column], bos_counted, decode)
            elif column == "clean" or len(prompts[column].ids) != len(clean.ids):
                given[column] |= _slot(name, place, prompts[column])
            if column == "clean" and isinstance(place, str | list):
                spans.add(name)
    named = {column: _completed(given["clean"], given[column], spans, clean, prompts[column]) for column in prompts}
    for column in prompts:
        if given[column] and column != "clean":
            _check_order(given["clean"], given[column], column)
    return named


def _slot(name: str, slot: Character, prompt: Tokenised) -> dict[str, Ids]:
    """A slot's name means its last token."""
    last = max(bisect(prompt.offsets, slot.index + prompt.shift, key=itemgetter(0)) - 1, 0)
    first = bisect(prompt.offsets, slot.start + prompt.shift, hi=last, key=itemgetter(1))
    return {name: (last + prompt.bos,), f"{name}.first": (first + prompt.bos,)}


def _tokens(label: str, place: Place, prompt: Tokenised, bos_counted: bool, decode: Callable[[Ids], list[str]]) -> Ids:
    found, count = set(), len(prompt.ids)
    for item in place if isinstance(place, list) else [place]:
        if not isinstance(item, int):
            found.update(_piece(label, str(item), prompt))
        elif 0 <= (index := item + count if item < 0 else item - bos_counted) < count:
            found.add(index)
        else:
            raise InputError(
                f"{label} is {item}, but the prompt's tokens are 0 to {count - 1}, not counting BOS: "
                + " ".join(f"{index}:{token!r}" for index, token in enumerate(decode(prompt.ids)))
            )
    return tuple(index + prompt.bos for index in sorted(found))


def _piece(label: str, piece: str, prompt: Tokenised) -> list[int]:
    """The tokens that hold any of it. Where it occurs as whole words, those inside other words do not count."""
    piece = piece.strip()
    patterns = (rf"(?<!\w)(?={re.escape(piece)}(?!\w))", rf"(?={re.escape(piece)})")
    words, anywhere = ([match.start() for match in re.finditer(pattern, prompt.text)] for pattern in patterns)
    if len(starts := words or anywhere) > 1:
        raise InputError(
            f"{label} is {piece!r}, which occurs {len(starts)} times in {prompt.text!r:.200}. Give a longer piece, or "
            "a token index."
        )
    tokens = [i for at in starts for i, (a, b) in enumerate(prompt.offsets) if a < at + len(piece) and b > at]
    if not tokens:
        raise InputError(f"{label} is {piece!r}, which is neither a token index nor a piece of {prompt.text!r:.200}.")
    return tokens


def _completed(ours: Named, theirs: Named, spans: set[str], clean: Tokenised, other: Tokenised) -> Named:
    """The other prompt's positions. Each that has no place of its own there follows the clean prompt's counterparts."""
    if len(clean.ids) == len(other.ids) and theirs.items() <= ours.items():
        return ours
    start, pairs = (-1,) * clean.bos, by_name(ours, theirs)
    there = counterparts(start + clean.ids, start + other.ids, pairs)
    back = counterparts(start + other.ids, start + clean.ids, [pair[::-1] for pair in pairs])
    return {
        name: theirs.get(name) or (span_of(tokens, there, back) if name in spans else (there[tokens[0]],))
        for name, tokens in ours.items()
    }


def _check_order(ours: Named, theirs: Named, column: str) -> None:
    names = sorted(filter(str.isidentifier, theirs), key=lambda name: (ours[name][-1], theirs[name][-1]))
    for earlier, later in pairwise(names):
        if theirs[earlier][-1] > theirs[later][-1]:
            raise InputError(
                f"@{earlier} comes before @{later} in clean, and after it in {column}. Tokens are matched in order, so "
                "name the places in the sentence, not the words that move between them."
            )
