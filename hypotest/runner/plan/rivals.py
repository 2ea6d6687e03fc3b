"""`beats=`: paired tests that each claim's effect is better than a rival hypothesis's, on the same rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hypotest.core.attributes import recorded
from hypotest.core.errors import InputError
from hypotest.core.wording import listed
from hypotest.experiments.checks import Check, Notes
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

Planned = Sequence[tuple[str, Check]]  # each check, after its experiment's name
CLAIM = "beats"


@dataclass(frozen=True, eq=False)
class Comparison:
    """Our check against the rival's, from one `side`: 1 where more is better, and -1 where less is.

    In a band, the effect nearer the middle is better, so ours must lead from both sides. Which side of the middle the
    rival is on is decided on the calibration rows, where a mistake can only make that harder.
    """

    own: Check
    rival: Check
    side: int
    methods: str

    def _scores(self, lab: Lab, check: Check) -> np.ndarray:
        effects = lab.remember((CLAIM, id(check)), lambda: np.asarray(check.measure(lab, [check.candidate]))[0])
        middle = 0 if check.above is None or check.below is None else (check.above + check.below) / 2
        return (np.abs(effects) if check.absolute else effects) - middle * _gaps(lab, check)

    def _rival_side(self, lab: Lab) -> int:
        if len(_sides(self.rival)) == 1:
            return self.side
        return 1 if self._scores(lab, self.rival).mean() < 0 else -1

    def _lead(self, lab: Lab, rival_side: int) -> np.ndarray:
        return self.side * self._scores(lab, self.own) - rival_side * self._scores(lab, self.rival)

    def lead(self, lab: Lab, _: Sequence[None]) -> np.ndarray:
        return self._lead(lab, self._rival_side(lab.calibration))[None]

    def notes(self, lab: Lab) -> Notes:
        own, side = self.own.notes_on(lab), self._rival_side(lab)
        same_gap = np.allclose(_gaps(lab, self.own), _gaps(lab, self.rival), atol=1e-4)
        unclear = side != self._rival_side(lab.calibration) and self._lead(lab, side).mean() >= 0
        return Notes(
            facts={"the rival's check": self.rival.subject},
            withhold=own.withhold if same_gap else "its effect and the rival's are shares of different gaps",
            cannot_fail="the rival may be on either side of the band's middle" if unclear else own.cannot_fail,
            methods=self.methods,
        )


def _gaps(lab: Lab, check: Check) -> np.ndarray:
    return np.asarray(check.gap(lab) if check.gap else lab.gaps())


def _sides(check: Check) -> tuple[int, ...]:
    return tuple(side for side, limit in ((1, check.above), (-1, check.below)) if limit is not None)


def _kinds(planned: Planned) -> dict[tuple[Any, ...], dict[str, Check]]:
    """The checks of each experiment, claim, sign and dose, by subject."""
    kinds: dict[tuple[Any, ...], dict[str, Check]] = defaultdict(dict)
    for name, check in planned:
        if check.has_threshold and not check.side_condition:
            kinds[name, check.claim, _sides(check), check.dose][check.subject] = check
    return kinds


def _pairs(own: Planned, theirs: Planned) -> Iterator[tuple[str, Check, Check]]:
    """Checks of one kind correspond if each side has just one, or if the two have the same subjects."""
    rivals = _kinds(theirs)
    for kind, checks in _kinds(own).items():
        if len(checks) == len(rivals[kind]) == 1:
            yield kind[0], *checks.values(), *rivals[kind].values()  # type: ignore[misc]
        elif checks.keys() == rivals[kind].keys():
            yield from ((kind[0], check, rivals[kind][subject]) for subject, check in checks.items())


def rival_checks(own: Planned, rival: Hypothesis, theirs: Planned) -> Iterator[tuple[str, Check]]:
    if not (pairs := list(_pairs(own, theirs))):
        raise InputError(
            "beats: the hypothesis and its rival share no claim whose effects correspond. That takes the same "
            "experiment and sign, one check each or checks of the same names, and vectors or clamps of the same size."
        )
    nodes = [replace(node, attributes=recorded(node, rival.node_attributes)) for node in rival.circuit.nodes]
    graph = "; ".join(f"{node.name}: {', '.join(map(str, node.sites))}" for node in nodes)
    statement, compared = rival.statement.rstrip(". "), [check for _, check, _ in pairs]
    methods = f"The rival was “{statement}” ({graph}). Its effects were compared with ours, prompt by prompt."
    others = (c for checks in _kinds(own).values() for c in checks.values() if not any(c is one for one in compared))
    left = listed(dict.fromkeys(f"{check.claim!r}" for check in others))
    scope = f"The rival is “{statement}”." + f" It has no counterpart for some checks of {left}." * bool(left)
    for name, check, other in pairs:
        for side in _sides(check):
            comparison = Comparison(check, other, side, methods)
            which = {1: ", from below", -1: ", from above"}[side] * (len(_sides(check)) > 1)
            lead = Check(
                CLAIM,
                f"{check.claim}: {check.subject}{which}, over the rival",
                comparison.lead,
                above=0,
                gap=check.gap,
                share_of=check.share_of,
                notes=comparison.notes,
                about=check.about,
                uses=other.uses,
                scope=scope,
                inputs=(check.inputs, other.inputs, statement, nodes, rival.circuit.edges, rival.circuit.direct),
            )
            yield name, lead
