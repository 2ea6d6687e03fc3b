"""Steering: does adding a direction to the stream move the answer, more with each dose? Does removing it?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.directions import Directions
from hypotest_plugins.partial_edges import edge_checks

DOSES = (-1.0, -0.5, 0.0, 0.5, 1.0)
DRAWN_CONTROLS = 4  # of each kind, behind the dose-response curve
REMOVAL = "Where a direction was projected out, each control removed the same amount of its own vector."
UNRELATED = (
    "The train to the coast leaves at",
    "Water freezes when the temperature drops below",
    "She opened the drawer and took out",
    "The committee will meet again in",
    "To install the program, first download",
    "Most rivers in the region flow",
    "He added two cups of flour and",
    "The second chapter describes how the",
)


def _read(direction: Any, node: ht.Node) -> ht.Direction:
    if not isinstance(direction, ht.Direction):
        raise ht.InputError("direction must be an ht.Direction, such as ht.Direction() or ht.Direction(vector=v).")
    if {(site.kind, site.at) for site in node.sites} != {("resid", node.sites[0].at)} or "sae" in node.attributes:
        raise ht.InputError("a direction goes on resid sites at one position, such as resid10@END, without an SAE.")
    return direction


def _recorded(direction: ht.Direction) -> dict[str, Any]:
    if direction.given is not None:
        return {"method": None, "positive": [], "negative": [], "vector": direction.given.tolist()}
    positive, negative = (list(map(str, texts)) for texts in (direction.positive, direction.negative))
    return {"method": direction.method, "positive": positive, "negative": negative, "vector": None}


DIRECTION = ht.Attribute(
    "direction",
    _read,
    role="direction",
    needs_check=False,
    record=_recorded,
    held_out=lambda direction: [*direction.positive, *direction.negative],
)


@dataclass(frozen=True)
class Steering(ht.Experiment):
    """Half the spread from dose -1 to 1 must be over `contributes` of the gap, and no step may fall by over `dip`.

    `on` names the prompts that are steered, which are the clean ones if there are no others. `off_target` holds the
    unrelated texts on which side effects are measured.

    Projecting the direction out of the clean prompts must cost over `necessary` of the gap, and an edge to or from it
    must carry over `wired`.
    """

    name = "steering"
    claims = ("contributes", "necessary", "wired")
    node_attributes = (DIRECTION,)
    rank = 1

    contributes: float = 0.2
    dip: float = 0.02
    on: str = "corrupt"
    off_target: Sequence[str] | None = None
    wired: float = 0.05
    necessary: float = 0.2

    def __post_init__(self) -> None:
        if self.on not in ("clean", "corrupt"):
            raise ht.InputError(f"Steering's on is 'clean' or 'corrupt', not {self.on!r}.")

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["contributes"] if circuit.with_role("direction") else []

    def variants(self) -> dict[str, ht.Experiment]:
        other = "clean" if self.on == "corrupt" else "corrupt"
        return {f"on {other}": replace(self, on=other)}

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        on = self.on if hypothesis.task.has_corrupt else "clean"
        for node in hypothesis.circuit.with_role("direction"):
            doser, vector = Doser(Directions.of(node), node.sign, on), node.attributes["direction"].given
            if vector is None and not doser.directions.direction.positive:
                hypothesis.task.require("corrupt", f"ht.Direction() on {node.name!r}", "Or give it texts or a vector.")
            given, width = vector is not None, hypothesis.architecture.width
            if given and (shape := tuple(np.shape(vector))) not in ((width,), (len(node.sites), width)):
                raise ht.InputError(f"node {node.name!r}: its vector must have the shape [{width}], not {list(shape)}.")
            if vector is not None and vector.ndim == 2:
                _check_order(hypothesis, node)
            scope = f"The vector of {node.name} is given, so only the random-direction control applies."
            controls = doser.directions.controls()
            check = partial(ht.Check, controls=controls, about=[node], covers=["sign"], scope=scope if given else None)
            notes = partial(doser.notes, name=node.name, unrelated=self.off_target or UNRELATED)
            dose = f"{np.linalg.norm(vector):.3g}" if vector is not None else None
            yield check("contributes", node.name, doser.half_spread, above=self.contributes, notes=notes, dose=dose)
            for low, high in pairwise(DOSES):
                yield ht.Check(
                    "contributes",
                    f"{node.name}, dose {low:g} to {high:g}",
                    partial(doser.rise, low=low, high=high),
                    above=-self.dip,
                    notes=doser.directions.notes,
                    about=[node],
                    side_condition=True,
                )
            notes = partial(doser.removal_notes, name=node.name)
            yield check("necessary", f"{node.name}, projected out", doser.drop, above=self.necessary, notes=notes)
        yield from edge_checks(hypothesis, "direction", self.wired, on)


def _check_order(hypothesis: ht.Hypothesis, node: ht.Node) -> None:
    """A node's sites are sorted, and the rows of its vector are not."""
    written = next(given for name, given in hypothesis.graph.nodes.items() if str(name) == node.name)
    components = written.get("components", ())
    layers = [ht.Site.parse(site).layer for site in components] if len(node.sites) > 1 else []
    if layers != sorted(layers):
        raise ht.InputError(
            f"node {node.name!r}: its vector has a row for each layer, so list them from the lowest up."
        )


@dataclass(frozen=True)
class Doser:
    """The measurements for one node, with its sign. A candidate is a vector, or None for the node's own."""

    directions: Directions
    sign: int
    on: str

    def response(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None], doses: Sequence[float]) -> np.ndarray:
        """The metric [vectors, doses, prompts]."""
        runs = [self.directions.added(lab, vector, dose) for vector in vectors for dose in doses]
        return lab.run_many(runs, on=self.on).reshape(len(vectors), len(doses), -1)

    def rise(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None], low: float, high: float) -> np.ndarray:
        return self.sign * np.diff(self.response(lab, vectors, (low, high)), axis=1)[:, 0]

    def half_spread(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None]) -> np.ndarray:
        return self.rise(lab, vectors, DOSES[0], DOSES[-1]) / 2

    def drop(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None]) -> np.ndarray:
        return self.sign * (lab.run() - lab.run_many([self.directions.removed(lab, vector) for vector in vectors]))

    def removal_notes(self, lab: ht.Lab, name: str) -> ht.Notes:
        """A given vector's removal does not depend on which way the rows go."""
        notes, given = self.directions.notes(lab), self.directions.direction.vector is not None
        methods = [self.directions.methods(lab, name), REMOVAL]
        return replace(notes, cannot_fail=None if given else notes.cannot_fail, methods=methods)

    def notes(self, lab: ht.Lab, name: str, unrelated: Sequence[str]) -> ht.Notes:
        directions, vector = self.directions, self.directions.own(lab)
        parts = directions.parts(lab, None) / len(directions.sites)
        added = [list(map(ht.Add, directions.on_texts, dose * parts)) for dose in (DOSES[0], DOSES[-1])]
        facts: dict[str, float | str] = {
            "off-target KL (nats)": -float(lab.on_texts(unrelated).run_many(added).mean()),
            "norm": float(np.linalg.norm(vector)),
        }
        if lab.task.has_corrupt:
            facts["probe accuracy on held-out prompts"] = directions.probe_accuracy(lab)
        if lab.architecture.heads and len(directions.sites) == 1:
            facts["share that goes straight to the unembedding"] = self.direct_share(lab)
        if reversed_rows := int((directions.orientation(lab).signs[lab.rows] < 0).sum()):
            facts["rows oriented the other way"] = f"{reversed_rows} of {len(lab)}"
        return replace(
            directions.notes(lab), facts=facts, curve=self._curve(lab), methods=directions.methods(lab, name)
        )

    def direct_share(self, lab: ht.Lab) -> float:
        """How much of the effect remains when no later head or MLP may respond."""
        sites, sources = self.directions.sites, self.directions.sent(lab, None, self.on)
        paths = [ht.PatchPath(sites, "logits", through_mlps=False, source=source) for source in sources]
        high, low = lab.run_many(paths, on=self.on).mean(axis=1)
        total = float(self.half_spread(lab, [None]).mean())
        return self.sign * float(high - low) / 2 / total if total else float("nan")

    def _curve(self, lab: ht.Lab) -> ht.Curve | None:
        gap, rng = np.mean(lab.gaps()), lab.random("dose-response")
        if gap <= 0:
            return None

        def lines(vectors: Sequence[np.ndarray | None]) -> list[list[float]]:
            return ((self.response(lab, vectors, DOSES) - lab.run(on=self.on)).mean(axis=2) / gap).tolist()

        drawn = {
            controls.name: lines([controls.draw(lab, rng) for _ in range(DRAWN_CONTROLS)])
            for controls in self.directions.controls()
            if not controls.missing
        }
        label = "change, as a share of the gap" if lab.task.has_corrupt else "change in the metric"
        return ht.Curve(x_label="dose", y_label=label, x=list(DOSES), y=lines([None])[0], background=drawn)


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [Steering()]
