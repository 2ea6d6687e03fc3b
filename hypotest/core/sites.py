"""Sites: the places in a model that can be read or edited, and how they are written."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

from hypotest.core.errors import InputError

Kind = Literal["input", "resid", "attention", "head", "mlp", "logits"]

_SPELLINGS: list[tuple[Kind, str]] = [
    ("head", r"(?:[al]\s*)?(\d+)\s*(?:\.\s*h?|h)\s*(\d+)"),
    ("attention", r"a(\d+)"),
    ("mlp", r"(?:m|mlp)\s*(\d+)"),
    ("resid", r"resid\s*(\d+)"),
    ("input", r"input"),
    ("logits", r"logits"),
]
_NAMES = {"head": "a{0}.h{1}", "attention": "a{0}", "mlp": "m{0}", "resid": "resid{0}"}
BUILT_IN_POSITIONS = ("END", "DIFF", "BOS")


@dataclass(frozen=True)
class Site:
    """A component at a position. `at=None` means every position."""

    kind: Kind
    layer: int = 0
    head: int = 0
    at: str | None = None

    def __str__(self) -> str:
        name = _NAMES.get(self.kind, self.kind).format(self.layer, self.head)
        return name if self.at is None else f"{name}@{self.at}"

    @property
    def component(self) -> "Site":
        """This site at every position."""
        return replace(self, at=None)

    @property
    def order(self) -> tuple[object, ...]:
        """Sorts sites by depth, then by head and position."""
        return self.kind == "logits", self.layer, get_args(Kind).index(self.kind), self.head, self.at or ""

    def placed(self, at: str | int | None) -> "Site":
        """The same component at another position."""
        return replace(self, at=None if at is None else parse_position(at))


SitesLike = str | Site | Iterable[str | Site]


def split_position(position: str) -> tuple[str, int]:
    """`S1+1` as ("S1", 1). A bare token index has the name ""."""
    if position.isdecimal():
        return "", int(position)
    match = re.fullmatch(r"([^\W\d]\w*)(?:\s*([+-])\s*(\d+))?", position)
    if match is None:
        raise InputError(f"{position!r} is not a position. Write a name (S2), an offset (S1+1), END, DIFF or an index.")
    name = match[1].upper() if match[1].upper() in BUILT_IN_POSITIONS else match[1]
    return name, int(match[2] + match[3]) if match[2] else 0


def parse_position(position: str | int) -> str:
    """The one spelling of a position."""
    name, offset = split_position(str(position).strip().removeprefix("@"))
    if not name:
        return str(offset)
    return f"{name}{offset:+}" if offset else name


@lru_cache(maxsize=8192)
def _parse(text: str) -> Site:
    component, mark, position = text.partition("@")
    for kind, pattern in _SPELLINGS:
        if match := re.fullmatch(pattern, component.strip(), re.IGNORECASE):
            layer, head, *_ = *map(int, match.groups()), 0, 0
            return Site(kind, layer, head, parse_position(position) if mark else None)
    raise InputError(
        f"{text!r} is not a site. Write input, a9.h9 (a head), a9 (a layer's heads), m0 (an MLP), "
        "resid8 (the stream entering block 8) or logits, with an optional position such as @END."
    )


def parse_site(site: str | Site) -> Site:
    """Read `a9.h9@END`, `9.9`, `L9H9`, `MLP 0` and the like."""
    if isinstance(site, Site):
        return site
    if not isinstance(site, str):
        raise InputError(f"a site is text such as 'a9.h9', not {site!r}. (As a number, 8.10 would be head 8.1.)")
    return _parse(site)


def parse_sites(sites: SitesLike) -> tuple[Site, ...]:
    """Read one site or several, without repeats."""
    if isinstance(sites, set | frozenset):
        return in_order(map(parse_site, sites))
    listed = sites if isinstance(sites, Iterable) and not isinstance(sites, str) else [sites]
    return tuple(dict.fromkeys(parse_site(site) for site in listed))


def in_order(sites: Iterable[Site]) -> tuple[Site, ...]:
    """Sorted, without repeats, so that the order in which they were written can change no draw and no record."""
    return tuple(sorted(set(sites), key=lambda site: site.order))


def parse_ports(into: str) -> str:
    """The one spelling of a mix of q, k and v."""
    letters = set(re.sub(r"[\s,+/]", "", into.lower())) if isinstance(into, str) else set()
    if not letters or not letters <= set("qkv"):
        raise InputError(f"into={into!r} is not valid. Write 'q', 'k', 'v' or a mix such as 'kv'.")
    return "".join(port for port in "qkv" if port in letters)
