"""Sorts a circuit's sites into groups by what they feed, from the logits down, as Wang et al. 2022 did for IOI."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hypotest.analysis.discovery.paths import Paths
from hypotest.core.circuit import Node
from hypotest.core.sites import Site, in_order

INPUT, LOGITS = (Node(kind, (Site(kind),)) for kind in ("input", "logits"))


class Role(NamedTuple):
    """Where a site is, and its strongest path: how many `steps` it starts from the logits, its port and its sign."""

    steps: int
    kind: str
    at: str | None
    into: str
    sign: int


def group(sites: Iterable[Site], sign: int) -> Node:
    """A node of sites of one kind, at one position. Its name lists them, so it is no other group's."""
    listed = in_order(sites)
    return Node(" ".join(map(str, listed)), listed, sign)


def groups_by_role(paths: Paths, sites: Sequence[Site]) -> list[Node]:
    """A site that can reach neither the logits nor a later site is left out."""
    roles: dict[Role, list[Site]] = {}
    for site in reversed(in_order(sites)):
        receivers = [(0, LOGITS.sites), *((role.steps, tuple(own)) for role, own in roles.items())]
        if ways := [(steps, ((site,), own, port)) for steps, own in receivers for port in paths.ports([site], own)]:
            effects = [effect.share for effect in paths.effects(path for _, path in ways)]
            steps, (_, _, port) = ways[strongest := int(np.abs(effects).argmax())]
            role = Role(steps + 1, site.kind, site.at, port, -1 if effects[strongest] < 0 else 1)
            roles.setdefault(role, []).append(site)
    return [group(own, role.sign) for role, own in roles.items()]
