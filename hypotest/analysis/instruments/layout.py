"""The axes of readouts: sites by layer and head, sites by position, and tokens by tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hypotest.analysis.instruments.effects import Interval
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_position, parse_site
from hypotest.lab.alignment import differing
from hypotest.lab.lab import Lab

Position = str | int
Positions = Position | Iterable[Position] | None


@dataclass(frozen=True)
class Grid:
    """Labelled axes, and the site in each cell, row by row."""

    axes: dict[str, list[str]]
    sites: list[Site]

    @property
    def where(self) -> str:
        """For a title: the position, if all the sites are at the same one."""
        position, *others = {site.at for site in self.sites}
        return "" if others or position is None else f" at {position}"

    def readout(self, title: str, quantity: str, values: Any, interval: Interval = None, **rest: Any) -> Readout:
        """`values` and `interval` follow the order of the sites."""
        shape = [len(labels) for labels in self.axes.values()]
        names = np.reshape([str(site) for site in self.sites], shape)
        bounds = interval and (interval[0].reshape(shape), interval[1].reshape(shape))
        return Readout(title, quantity, self.axes, names, np.asarray(values, float).reshape(shape), bounds, **rest)


def by_head(lab: Lab, at: Position | None = None, mlps: bool = False, layers: int | None = None) -> Grid:
    """Layers by heads, with a last column for the MLP if so asked."""
    lab.architecture.check_family("this instrument")
    rows, heads = range(layers or lab.architecture.layers), range(lab.architecture.heads)
    sites = [site for row in rows for site in [Site("head", row, head) for head in heads] + [Site("mlp", row)] * mlps]
    axes = {"layer": list(map(str, rows)), "head": list(map(str, heads)) + ["MLP"] * mlps}
    return Grid(axes, [site.placed(at) for site in sites])


def by_layer(sites: list[Site]) -> Grid:
    return Grid({"layer": [str(site.layer) for site in sites]}, sites)


def by_position(lab: Lab, components: Sequence[Site], positions: Positions) -> Grid:
    listed = default_positions(lab) if positions is None else positions_of(positions)
    axes = {"site": list(map(str, components)), "position": [_label(lab, position) for position in listed]}
    return Grid(axes, [component.placed(position) for component in components for position in listed])


def positions_of(positions: Position | Iterable[Position]) -> list[str]:
    listed = [positions] if isinstance(positions, str | int) else list(positions)
    if not listed:
        raise InputError("positions is empty. Name some, such as END, or leave it out.")
    return list(dict.fromkeys(map(parse_position, listed)))


def default_positions(lab: Lab) -> list[str]:
    """Every token if the rows line up; otherwise the task's named positions, DIFF and END.

    Where clean and corrupt differ in length, DIFF takes the place of the tokens that differ.
    """
    rows = [lab.prompts.encoded[row] for row in lab.rows]
    if len({(row.length, row.shape("clean")[1], row.bos) for row in rows}) > 1:
        named = sorted(lab.task.positions, key=lambda name: sum(row.places("clean")[name][-1] for row in rows))
        return [*named, *["DIFF"] * lab.task.has_corrupt, "END"]
    unequal = (row for row in rows if not row.lines_up("clean", "corrupt"))
    unmatched = {index for row in unequal for index in differing(row, "clean", "corrupt")}
    every = enumerate(token_positions(lab, lab.rows[0]))
    return list(dict.fromkeys("DIFF" if index in unmatched else position for index, position in every))


def token_positions(lab: Lab, row: int, on: str = "clean") -> list[str]:
    encoded = lab.prompts.encoded[row]
    return ["BOS"] * encoded.bos + list(map(str, range(len(encoded.prompts[on]) - encoded.bos)))


def token_labels(prompt: Lab, on: str) -> list[str]:
    """Each token of the lab's first prompt, with its position."""
    tokens = zip(token_positions(prompt, prompt.rows[0], on), prompt.tokens(prompt.rows[0], on), strict=True)
    return [position if position == "BOS" else f"{position} {token!r}" for position, token in tokens]


def _label(lab: Lab, position: str) -> str:
    """A token index comes with its name in the task, or else with its token, if all prompts share one."""
    if not position.isdecimal():
        return position
    marks = set()
    for row in lab.rows.tolist():
        encoded, (index,) = lab.prompts.encoded[row], lab.prompts.indices(row, position)
        names = [name for name in lab.task.positions if encoded.places("clean").get(name) == (index,)]
        marks.add(names[0] if names else repr(lab.prompts.decode([encoded.prompts["clean"][index]])[0]))
    return f"{position} {marks.pop()}" if len(marks) == 1 else position


def one_head(lab: Lab, head: str | Site) -> Site:
    site = parse_site(head)
    if site.kind != "head" or site.at is not None:
        raise InputError(f"this instrument takes one head, without a position, such as a9.h9, not {site}.")
    lab.architecture.check(site)
    return site


def one_prompt(lab: Lab, row: int | None) -> Lab:
    """A view of one of the task's rows, by default the lab's first."""
    return lab.select([lab.rows[0] if row is None else row])


def pairs(title: str, quantity: str, axes: dict[str, list[str]], values: Any) -> Readout:
    """A readout of tokens by tokens."""
    rows, columns = axes.values()
    names = np.array([[f"{row} -> {column}" for column in columns] for row in rows])
    return Readout(title, quantity, axes, names, np.array(values.tolist()), as_grid=True)
