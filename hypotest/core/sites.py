"""Sites: the places in a model that can be read or edited, and how they are written.

A site is a hook point, a part of its values, and a position. To add a kind of site, add a row to `KINDS`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from hypotest.core.errors import InputError


@dataclass(frozen=True)
class Kind:
    """A kind of site.

    `form` is how it is written, and `also` holds patterns for other spellings. `hooks` are TransformerLens's names for
    it, after `blocks.N.`. `axes` gives the shape of one token's value, as attributes of the Architecture, or "tokens".
    It lies in the `sublayer` "attention" or "mlp", or else on the residual stream.

    Its value is the `side` ("input" or "output") of a block's `module`, which is an attribute of the Family; or it is
    one head or neuron of the kind `part_of`. Edges can join only sites that are `on_edges`.
    """

    name: str
    form: str
    axes: tuple[str, ...] = ("width",)
    sublayer: str | None = None
    module: str | None = None
    side: str = "output"
    part_of: str | None = None
    on_edges: bool = False
    also: str | None = None
    hooks: tuple[str, ...] = ()


_BY_HEAD, _ONE_HEAD = ("heads", "head_width"), ("head_width",)
_KINDS = [  # in the order in which sites of one layer sort
    Kind("input", "input", on_edges=True),
    Kind("resid", "resid{layer}", on_edges=True, also=r"resid\s+{layer}", hooks=("hook_resid_pre", "hook_in")),
    Kind("queries", "a{layer}.q", _BY_HEAD, "attention", hooks=("attn.hook_q", "attn.hook_rot_q")),
    Kind("keys", "a{layer}.k", _BY_HEAD, "attention", hooks=("attn.hook_k", "attn.hook_rot_k")),
    Kind("values", "a{layer}.v", _BY_HEAD, "attention", hooks=("attn.hook_v",)),
    Kind("patterns", "a{layer}.pattern", ("heads", "tokens"), "attention", hooks=("attn.hook_pattern",)),
    Kind("q", "a{layer}.h{head}.q", _ONE_HEAD, "attention", part_of="queries"),
    Kind("k", "a{layer}.h{head}.k", _ONE_HEAD, "attention", part_of="keys"),
    Kind("v", "a{layer}.h{head}.v", _ONE_HEAD, "attention", part_of="values"),
    Kind("pattern", "a{layer}.h{head}.pattern", ("tokens",), "attention", part_of="patterns"),
    Kind("heads", "a{layer}.z", _BY_HEAD, "attention", "attention_out", "input", hooks=("attn.hook_z",)),
    Kind(
        "attention",
        "a{layer}",
        sublayer="attention",
        module="attention_end",
        on_edges=True,
        hooks=("hook_attn_out", "attn.hook_out"),
    ),
    Kind(
        "head",
        "a{layer}.h{head}",
        _ONE_HEAD,
        "attention",
        part_of="heads",
        on_edges=True,
        also=r"(?:[al]\s*)?{layer}\s*(?:\.\s*h?|h)\s*{head}",
    ),
    Kind("mid", "resid{layer}.mid", on_edges=True, hooks=("hook_resid_mid",)),
    Kind(
        "neurons", "m{layer}.neurons", ("neurons",), "mlp", "mlp_out", "input", on_edges=True, hooks=("mlp.hook_post",)
    ),
    Kind("neuron", "m{layer}.n{neuron}", ("neurons",), "mlp", part_of="neurons", on_edges=True),
    Kind(
        "mlp",
        "m{layer}",
        sublayer="mlp",
        module="mlp_end",
        on_edges=True,
        also=r"(?:m|mlp)\s*{layer}",
        hooks=("hook_mlp_out", "mlp.hook_out"),
    ),
    Kind("module", "module:{path}", ()),
    Kind("logits", "logits", on_edges=True),
]
KINDS = {kind.name: kind for kind in _KINDS}
BUILT_IN_POSITIONS = ("END", "DIFF", "BOS")


@dataclass(frozen=True)
class Site:
    """A component at a position. `kind` is a key of `KINDS`, and `at=None` means every position."""

    kind: str
    layer: int = 0
    head: int = 0
    at: str | None = None
    neuron: int = 0
    path: str = ""

    @staticmethod
    def parse(text: str) -> "Site":
        return parse_site(text)

    def __str__(self) -> str:
        name = KINDS[self.kind].form.format(**vars(self))
        return name if self.at is None else f"{name}@{self.at}"

    def __repr__(self) -> str:
        """Graphs' keys in records are digests of this text, so a field that is not in use adds nothing to it."""
        fields = {name: value for name, value in vars(self).items() if value or name not in ("neuron", "path")}
        return f"Site({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    @property
    def component(self) -> "Site":
        """This site at every position."""
        return replace(self, at=None)

    @property
    def unit(self) -> int | None:
        """Which head or neuron it is, or None if it is the whole of its hook point."""
        if KINDS[self.kind].part_of is None:
            return None
        return self.neuron if self.kind == "neuron" else self.head

    @property
    def part(self) -> int | slice:
        """Picks it out of one token's value at its hook point. A neuron stays a vector, of width 1."""
        if self.unit is None:
            return slice(None)
        return slice(self.neuron, self.neuron + 1) if self.kind == "neuron" else self.head

    @property
    def isolable(self) -> bool:
        """Whether it is a head, an MLP, a neuron or a layer of them: a term of the residual stream's sum."""
        return KINDS[self.kind].on_edges and KINDS[self.kind].sublayer is not None

    @property
    def order(self) -> tuple[object, ...]:
        """Sorts sites by depth, then by head and position."""
        kind = list(KINDS).index(self.kind)
        return self.kind == "logits", self.layer, kind, self.head, self.neuron, self.path, self.at or ""

    @property
    def runs_on(self) -> bool:
        """Whether its position takes in the tokens that follow the prompt."""
        return self.at is None or any(item.endswith(":") for item in self.at.split(","))

    def placed(self, at: str | int | None) -> "Site":
        """The same component at another position."""
        return replace(self, at=None if at is None else parse_position(at))


def crosses_positions(senders: Iterable[Site], receivers: Iterable[Site]) -> bool:
    """Whether a path goes from the residual stream to the stream, and the two do not name the same positions."""
    ends = list(senders), list(receivers)
    sent, received = ({item for site in end for item in (site.at or "").split(",")} for end in ends)
    return sent != received and all(site.kind in ("input", "resid", "mid") for end in ends for site in end)


SitesLike = str | Site | Iterable[str | Site]


def split_position(term: str) -> tuple[str, int]:
    """`S1+1` as ("S1", 1), and `-2` as ("END", -1). An index from 0 has the name ""."""
    if term.isdecimal():
        return "", int(term)
    if re.fullmatch(r"-[1-9]\d*", term):
        return "END", int(term) + 1
    match = re.fullmatch(r"([^\W\d]\w*)(\.first|\.last)?(?:\s*([+-])\s*(\d+))?", term)
    if match is None:
        raise InputError(
            f"{term!r} is not a position. Write a name (S2), END, DIFF, an index (3 or -2), an offset (S1+1), one end "
            "of a span (SUBJ.first or SUBJ.last), a range (S1:S2 or END:) or a list (S1,S2)."
        )
    name = match[1].upper() if match[1].upper() in BUILT_IN_POSITIONS else match[1]
    return name + (match[2] or ""), int(match[3] + match[4]) if match[3] else 0


def parse_position(position: str | int | Sequence[str | int]) -> str:
    """The one spelling of a position: terms and ranges, with commas between them."""
    text = ",".join(map(str, position)) if isinstance(position, list | tuple) else str(position)
    items = set()
    for item in text.split(","):
        start, colon, end = (piece.strip() for piece in item.partition(":"))
        items.add(_term(start or item) + colon + (end and _term(end)))
    return ",".join(sorted(items))


def _term(text: str) -> str:
    name, offset = split_position(text.removeprefix("@"))
    if not name:
        return str(offset)
    return f"{name}{offset:+}" if offset else name


def position_names(position: str) -> list[str]:
    """The names that a parsed position uses: S1 and SUBJ in `S1+1:SUBJ.last`."""
    return re.findall(r"(?:^|[,:])([^\W\d]\w*)", position)


def _spellings(kind: Kind) -> list[re.Pattern[str]]:
    groups = {name: rf"(?P<{name}>\d+)" for name in ("layer", "head", "neuron")} | {"path": r"\s*(?P<path>[\w.]+)"}
    written = [kind.form, *(f"blocks.{{layer}}.{hook}" for hook in kind.hooks)]
    patterns = [form.replace(".", r"\.") for form in written] + ([kind.also] if kind.also else [])
    return [re.compile(pattern.format(**groups), re.IGNORECASE) for pattern in patterns]


_SPELLINGS = [(kind.name, pattern) for kind in _KINDS for pattern in _spellings(kind)]


@lru_cache(maxsize=8192)
def _parse(text: str) -> Site:
    component, mark, position = (piece.strip() for piece in text.partition("@"))
    at = parse_position(position) if mark else None
    if after := re.fullmatch(r"blocks\.(\d+)\.hook_(?:resid_post|out)", component):
        return Site("resid", int(after[1]) + 1, at=at)
    for kind, pattern in _SPELLINGS:
        if not (match := pattern.fullmatch(component)):
            continue
        if path := match.groupdict().get("path"):
            return Site(kind, next((int(name) for name in path.split(".") if name.isdecimal()), 0), at=at, path=path)
        numbers = {name: int(number) for name, number in match.groupdict().items()}
        return Site(kind, numbers.get("layer", 0), numbers.get("head", 0), at, numbers.get("neuron", 0))
    forms = ", ".join(kind.form.format(layer=9, head=6, neuron=100, path="PATH") for kind in _KINDS)
    raise InputError(
        f"{text!r} is not a site. Write a9.h6 (a head), m9 (an MLP) or resid9 (the stream entering block 9), with an "
        f"optional position such as @END. All the forms are: {forms}."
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
