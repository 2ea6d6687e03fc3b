"""Which tokens a site's position means in one prompt of one row."""

from collections.abc import Callable
from dataclasses import dataclass

from hypotest.backends.chunk import Encoded, Ids
from hypotest.core.errors import InputError
from hypotest.core.sites import split_position
from hypotest.lab.alignment import aligned, differing, span_of


@dataclass
class Locator:
    """Indices are in order, and count the BOS. The row must have every name that is asked for."""

    row: Encoded
    decode: Callable[[Ids], list[str]]

    def tokens(self, position: str, on: str) -> list[int]:
        """Only an open range goes past the prompt, into the answers' tokens."""
        found: set[int] = set()
        for item in position.split(","):
            start, is_range, end = item.partition(":")
            found.update(self._range(start, end, on) if is_range else self._term(item, on))
        return sorted(found)

    def _range(self, start: str, end: str, on: str) -> range:
        firsts = self._span(self._term(start, "clean"), on) if start.isdecimal() else self._term(start, on)
        lasts = self._term(end, on) if end else (sum(self.row.extent(on)) - 1,)
        if not firsts or not lasts or firsts[0] > lasts[-1]:
            raise InputError(f"the range {start}:{end} has no tokens in {self._prompt(on)}. Its start must come first.")
        return range(firsts[0], lasts[-1] + 1)

    def _term(self, term: str, on: str) -> Ids:
        name, offset = split_position(term)
        if not name and on != "clean":  # an index counts the clean prompt's tokens
            return (aligned(self.row, "clean", on)[self._term(term, "clean")[0]],)
        tokens = tuple(token + offset for token in self._named(name, on))
        if tokens and not 0 <= tokens[0] <= tokens[-1] < len(self.row.prompts[on]):
            raise InputError(f"the position {term} is outside {self._prompt(on)}.")
        return tokens

    def _named(self, name: str, on: str) -> Ids:
        row, (whole, _, part) = self.row, name.partition(".")
        if name in row.places(on):
            return row.places(on)[name]
        if part:
            return self._named(whole, on)[slice(1) if part == "first" else slice(-1, None)]
        if name == "DIFF" and on == "corrupt":
            return tuple(differing(row, "corrupt", "clean"))
        if name == "DIFF":
            return self._span(tuple(differing(row, "clean", "corrupt")), on)
        if name == "BOS" and not row.bos:
            raise InputError("there is no position BOS, as the task has bos=False.")
        return ({"": int(row.bos), "BOS": 0, "END": len(row.prompts[on]) - 1}[name],)

    def _span(self, clean: Ids, on: str) -> Ids:
        if self.row.lines_up("clean", on):
            return clean
        return span_of(clean, aligned(self.row, "clean", on), aligned(self.row, on, "clean"))

    def _prompt(self, on: str) -> str:
        return f"the {'' if on == 'clean' else on + ' '}prompt {self.decode(self.row.prompts[on])}"
