"""`beats=`: paired tests that each claim's effect is better than a rival hypothesis's, on the same rows.

A claim is as strong as its weakest check. So each of the hypothesis's checks must beat the rival's weakest, which is
picked on the calibration rows. A wrong pick can only make that harder.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hypotest.core.attributes import recorded
from hypotest.core.errors import InputError
from hypotest.experiments.checks import Check, Experiment, Notes
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

Planned = Sequence[tuple[str, Check]]  # each check, after its experiment's name
CLAIM = "beats"


@dataclass(frozen=True, eq=False)
class Side:
    """One threshold of a check, as a score for each prompt. More is better, and a band is scored from its middle."""

    check: Check
    sign: int

    @property
    def is_band(self) -> bool:
        return self.check.above is not None and self.check.below is not None

    def gaps(self, lab: Lab) -> np.ndarray:
        return np.asarray(self.check.gap(lab) if self.check.gap else lab.gaps())

    def scores(self, lab: Lab) -> np.ndarray:
        check = self.check
        effects = lab.remember(self, lambda: np.asarray(check.measure(lab, [check.candidate]), float)[0])
        middle = ((check.above or 0) + (check.below or 0)) / 2 * self.gaps(lab) if self.is_band else 0
        return self.sign * ((np.abs(effects) if check.absolute else effects) - middle)


@dataclass(frozen=True, eq=False)
class Comparison:
    own: Side
    theirs: tuple[Side, ...]
    methods: str

    def weakest(self, lab: Lab) -> Side:
        if len(self.theirs) == 1:
            return self.theirs[0]
        return min(self.theirs, key=lambda side: side.scores(lab).mean())

    def lead(self, lab: Lab, _: Sequence[None]) -> np.ndarray:
        return (self.own.scores(lab) - self.weakest(lab.calibration).scores(lab))[None]

    def notes(self, lab: Lab) -> Notes:
        rival = self.weakest(lab.calibration)
        own = self.own.check.notes(lab) if self.own.check.notes else Notes()
        same_gap = np.allclose(self.own.gaps(lab), rival.gaps(lab), atol=1e-4)
        weakest = self.weakest(lab)
        unclear = weakest is not rival and self.own.scores(lab).mean() >= weakest.scores(lab).mean()
        return Notes(
            facts={"the rival's check": rival.check.subject},
            withhold=own.withhold if same_gap else "its effect and the rival's are shares of different gaps",
            cannot_fail="another check of the rival's may be weaker" if unclear else own.cannot_fail,
            methods=self.methods,
        )


def rival_checks(
    own: Planned, rival: Hypothesis, theirs: Planned, experiments: dict[str, Experiment]
) -> Iterator[tuple[str, Check]]:
    nodes = [replace(node, attributes=recorded(node, rival.node_attributes)) for node in rival.circuit.nodes]
    inputs: Any = nodes, rival.circuit.edges, rival.circuit.direct, [(experiments[n], c.inputs) for n, c in theirs]
    graph = "; ".join(f"{node.name}: {', '.join(map(str, node.sites))}" for node in nodes)
    statement = rival.statement.rstrip(". ")
    methods = (
        f"The rival was “{statement}” ({graph}). Each shared claim's effects were compared with the rival's weakest, "
        "prompt by prompt; where an effect must lie in a band, the one nearer its middle is better."
    )
    compared = [
        (name, side, rivals)
        for name, check in own
        if (rivals := tuple(side for _, other in theirs if other.claim == check.claim for side in _sides(other)))
        for side in _sides(check)
    ]
    if not compared:
        raise InputError("beats: the hypothesis and its rival share no claim whose effects could be compared.")
    for name, side, rivals in compared:
        check, comparison = side.check, Comparison(side, rivals, methods)
        which = {1: ", from below", -1: ", from above"}[side.sign] * side.is_band
        yield (
            name,
            Check(
                CLAIM,
                f"{check.claim}: {check.subject}{which}, over the rival",
                comparison.lead,
                above=0,
                gap=check.gap,
                notes=comparison.notes,
                about=check.about,
                uses=rivals[0].check.uses,
                scope=f"The rival is “{statement}”.",
                inputs=(check.inputs, rival.statement, inputs),
            ),
        )


def _sides(check: Check) -> list[Side]:
    limits = () if check.side_condition else ((1, check.above), (-1, check.below))
    return [Side(check, sign) for sign, limit in limits if limit is not None]
