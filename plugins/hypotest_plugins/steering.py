"""Steering: does adding a direction to the stream move the metric, more with each dose? Does removing it?"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.directions import Directions
from hypotest_plugins.doses import UNRELATED, Doser
from hypotest_plugins.partial_edges import edge_checks

# On the next token, and on generated text, whose score tends to start at its floor and to move in jumps.
DOSES, TEXT_DOSES = (-1.0, -0.5, 0.0, 0.5, 1.0), (0.0, 0.5, 1.0)
DIP, TEXT_DIP = 0.02, 0.1
REMOVAL = "Where a direction was projected out, each control removed the same amount of its own vector."


def _read(direction: Any, node: ht.Node) -> ht.Direction:
    if not isinstance(direction, ht.Direction):
        raise ht.InputError("direction must be an ht.Direction, such as ht.Direction() or ht.Direction(vector=v).")
    if {(site.kind, site.at) for site in node.sites} != {("resid", node.sites[0].at)} or "sae" in node.attributes:
        raise ht.InputError("a direction goes on resid sites at one position, such as resid10@END, without an SAE.")
    return direction


def _recorded(direction: ht.Direction) -> dict[str, Any]:
    options = {name: getattr(direction, name) for name in ("paired", "tokens", "layers", "source", "one_way")}
    used = {name: value for name, value in options.items() if value}
    if direction.given is not None:
        return {"method": None, "positive": [], "negative": [], "vector": direction.given.tolist(), **used}
    positive, negative = (list(map(str, texts)) for texts in (direction.positive, direction.negative))
    return {"method": direction.method, "positive": positive, "negative": negative, "vector": None, **used}


def _request(ask: Any, node: ht.Node) -> str:
    if not isinstance(ask, str) or not ask.strip() or "direction" not in node.attributes:
        raise ht.InputError(
            "ask is a request such as 'Reply in French.', on a node with a direction to compare it with."
        )
    return ask


DIRECTION = ht.Attribute(
    "direction", _read, role="direction", needs_check=False, record=_recorded, held_out=lambda given: given.held_out
)
ASK = ht.Attribute("ask", _request)


@dataclass(frozen=True)
class Steering(ht.Experiment):
    """From the lowest of the `doses` to the highest, the metric must rise by over `contributes` of the gap on each side
    of 0 that they reach, on average. No step may fall by over `dip`. With doses="auto", their scale is chosen on the
    calibration rows.

    `on` names the prompts that are steered, which are the clean ones if there are no others. `off_target` holds the
    unrelated texts on which side effects are measured.

    Projecting the direction out of the clean prompts, at every layer or with project="own" at its own, must cost over
    `necessary` of the gap. An edge to or from it must carry over `wired`.
    """

    name = "steering"
    claims = ("contributes", "necessary", "wired")
    node_attributes = (DIRECTION, ASK)
    rank = 1

    contributes: float = 0.2
    dip: float | None = None
    on: str = "corrupt"
    off_target: Sequence[str] | None = None
    wired: float = 0.05
    necessary: float = 0.2
    doses: Sequence[float] | str | None = None
    project: str | None = None

    def __post_init__(self) -> None:
        if self.on not in ("clean", "corrupt"):
            raise ht.InputError(f"Steering's on is 'clean' or 'corrupt', not {self.on!r}.")
        if self.project not in (None, "own"):
            raise ht.InputError(f"Steering's project is 'own', or left out for every layer, not {self.project!r}.")
        if self.doses is not None and not (isinstance(self.doses, str) and self.doses == "auto"):
            doses: list[Any] = list(self.doses) if isinstance(self.doses, Iterable) else [self.doses]
            if not all(isinstance(dose, Real) and math.isfinite(dose) for dose in doses) or not any(doses):
                raise ht.InputError(f"Steering's doses is 'auto' or numbers such as [1, 2], not {self.doses!r}.")
            object.__setattr__(self, "doses", tuple(sorted({0.0, *map(float, doses)})))

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["contributes"] if circuit.with_role("direction") else []

    def variants(self) -> dict[str, ht.Experiment]:
        other = "clean" if self.on == "corrupt" else "corrupt"
        return {f"on {other}": replace(self, on=other)}

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        on = self.on if hypothesis.task.has_corrupt else "clean"
        doses = self.doses if isinstance(self.doses, tuple) else TEXT_DOSES if hypothesis.generates else DOSES
        for node in hypothesis.circuit.with_role("direction"):
            _check_node(hypothesis, node)
            unrelated = tuple(self.off_target or UNRELATED)
            doser = Doser(Directions.of(node), node.sign, on, doses, self.doses == "auto", unrelated)
            given = doser.directions.direction.given is not None
            scope = f"The vector of {node.name} is given, so only the random-direction control applies." * given
            check = partial(ht.Check, controls=doser.directions.controls(), about=[node], scope=scope)
            yield from self._adding(hypothesis, node, doser, check)
            yield self._removing(node, doser, check, scope)
        yield from edge_checks(hypothesis, "direction", self.wired, on)

    def _adding(self, hypothesis: ht.Hypothesis, node: ht.Node, doser: Doser, check: Any) -> Iterator[ht.Check]:
        direction, layers = doser.directions.direction, [site.layer for site in node.sites]
        sized = direction.given is not None and not doser.chooses
        yield check(
            "contributes",
            node.name,
            doser.effect,
            above=self.contributes,
            notes=partial(doser.notes, name=node.name, ask=node.attributes.get("ask")),
            dose=f"{np.linalg.norm(direction.at(layers, hypothesis.architecture)):.3g}" if sized else None,
            covers=["sign", "ask"],
            runs=doser.at_ends,
            on=doser.on,
        )
        dip = self.dip if self.dip is not None else TEXT_DIP if hypothesis.generates else DIP
        for low, high in pairwise(doser.doses) if len(doser.doses) > 2 else ():
            yield ht.Check(
                "contributes",
                f"{node.name}, dose {low:g} to {high:g}{' of the chosen one' * doser.chooses}",
                partial(doser.rise, low=low, high=high),
                above=-dip,
                notes=doser.directions.notes,
                about=[node],
                side_condition=True,
            )

    def _removing(self, node: ht.Node, doser: Doser, check: Any, scope: str) -> ht.Check:
        directions = doser.directions
        everywhere = directions.single and self.project is None
        removed = partial(directions.removed, everywhere=everywhere)

        def drop(lab: ht.Lab, vectors: Sequence[np.ndarray | None]) -> np.ndarray:
            return node.sign * (lab.run() - lab.run_many([removed(lab, vector) for vector in vectors]))

        def notes(lab: ht.Lab) -> ht.Notes:
            """A given vector's removal does not depend on which way the rows go."""
            own, methods = directions.notes(lab), [directions.methods(lab, node.name), REMOVAL]
            doubt = own.cannot_fail if directions.direction.vector is None else None
            return replace(own, cannot_fail=doubt, methods=methods, data=doser.data(lab, node.name))

        unplaced = f" {node.name} is projected out of every layer, which does not show that its own layer matters."
        return check(
            "necessary",
            f"{node.name}, projected out{' of every layer' * everywhere}",
            drop,
            above=self.necessary,
            notes=notes,
            covers=["sign"],
            scope=(scope + unplaced * everywhere).strip(),
            runs=lambda lab, vector: {"projected out": removed(lab, vector)},
        )


def _check_node(hypothesis: ht.Hypothesis, node: ht.Node) -> None:
    direction, layers = node.attributes["direction"], [site.layer for site in node.sites]
    if direction.given is None:
        if not direction.positive:
            hypothesis.task.require("corrupt", f"ht.Direction() on {node.name!r}", "Or give it texts or a vector.")
        return
    try:
        direction.at(layers, hypothesis.architecture)
    except ht.InputError as error:
        raise ht.InputError(f"node {node.name!r}: {error}") from error
    # A node's sites are sorted, and the rows of a vector that names no layers are not.
    written = next(given for name, given in hypothesis.graph.nodes.items() if str(name) == node.name)
    by_order = direction.layers is None and direction.given.shape[:-1] == (len(layers),) and len(layers) > 1
    if by_order and [ht.Site.parse(site).layer for site in written.get("components", node.sites)] != layers:
        raise ht.InputError(
            f"node {node.name!r}: its vector has a row for each layer, so list them from the lowest up."
        )


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [Steering()]
