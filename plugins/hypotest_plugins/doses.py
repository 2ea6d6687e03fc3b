"""The doses of a direction: which are added, and what they do to the metric and beside it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.directions import Directions

DRAWN_CONTROLS = 4  # of each kind, behind the dose-response curve
HALF_OCTAVES = range(-12, 3)  # a chosen dose adds from 1/64 of the stream's norm to twice it
MOST_WRECKED, MOST_KL = 0.1, 0.1  # what it may do: to the share of wrecked texts, or in nats to unrelated ones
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


@dataclass(frozen=True)
class Doser:
    """The measurements for one node, with its sign. `doses` ascend, and include 0.

    If `chooses`, they are multiples of a scale that is chosen on the calibration rows.
    """

    directions: Directions
    sign: int
    on: str
    doses: tuple[float, ...]
    chooses: bool = False
    unrelated: tuple[Any, ...] = UNRELATED

    @property
    def ends(self) -> list[float]:
        return [dose for dose in (self.doses[0], self.doses[-1]) if dose]

    def added(self, lab: ht.Lab, vector: np.ndarray | None, dose: float) -> list[ht.Add]:
        return self.directions.added(lab, vector, dose * self.scale(lab))

    def at_ends(self, lab: ht.Lab, vector: np.ndarray | None) -> dict[str, list[ht.Add]]:
        return {f"dose {dose * self.scale(lab):.3g}": self.added(lab, vector, dose) for dose in self.ends}

    def response(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None], doses: Sequence[float]) -> np.ndarray:
        """The metric [vectors, doses, prompts]. The node's own doses are all measured at once, for all its checks."""

        def measured(doses: Sequence[float]) -> np.ndarray:
            runs = [self.added(lab, vector, dose) for vector in vectors for dose in doses]
            return lab.run_many(runs, on=self.on).reshape(len(vectors), len(doses), -1)

        if len(vectors) > 1 or vectors[0] is not None:
            return measured(doses)
        return lab.remember(self, lambda: measured(self.doses))[:, list(map(self.doses.index, doses))]

    def rise(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None], low: float, high: float) -> np.ndarray:
        return self.sign * np.diff(self.response(lab, vectors, (low, high)), axis=1)[:, 0]

    def effect(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None]) -> np.ndarray:
        """The rise from the lowest dose to the highest, or half of it if they lie on both sides of 0."""
        return self.rise(lab, vectors, self.doses[0], self.doses[-1]) / len(self.ends)

    def scale(self, lab: ht.Lab) -> float:
        return lab.calibration.remember((self, "scale"), lambda: self._largest(lab.calibration)) if self.chooses else 1

    def _largest(self, lab: ht.Lab) -> float:
        """The largest scale that does no harm. The metric has no say, which would favour it over its controls."""
        stream = float(lab.read(self.directions.sites[0].placed("END"), self.on).norm(dim=-1).median())
        length = np.linalg.norm(self.directions.parts(lab, None), axis=1).sum() or stream
        scales = [2 ** ((round(2 * np.log2(stream / length)) + step) / 2) for step in HALF_OCTAVES]
        return scales[max(bisect_left(scales, True, key=lambda scale: self._harms(lab, scale)) - 1, 0)]

    def _harms(self, lab: ht.Lab, scale: float) -> bool:
        if not isinstance(lab.metric, ht.Generated):
            return not self.off_target(lab, scale) <= MOST_KL
        runs = [self.directions.added(lab, None, scale * dose) for dose in self.ends]
        wrecked = lab.metric.wrecked(lab, lab.generate_many(runs, self.on), self.on).any(axis=0)
        return bool(wrecked.mean() - lab.metric.wrecked_unedited(lab, self.on).mean() > MOST_WRECKED)

    def off_target(self, lab: ht.Lab, scale: float) -> float:
        """The mean divergence of the next token on the unrelated texts, which have none of the task's positions."""
        sites, parts = (
            [site.placed(site.at and "END") for site in self.directions.sites],
            self.directions.parts(lab, None),
        )
        texts = lab.calibration.remember(self.unrelated, lambda: lab.on_texts(self.unrelated))
        return -float(texts.run_many([list(map(ht.Add, sites, scale * dose * parts)) for dose in self.ends]).mean())

    def notes(self, lab: ht.Lab, name: str, ask: str | None) -> ht.Notes:
        directions, scale, generates = self.directions, self.scale(lab), isinstance(lab.metric, ht.Generated)
        facts: dict[str, float | str] = self._asking(lab, ask) if ask else {}
        facts |= {"chosen dose": scale} if self.chooses else {}
        facts["off-target KL (nats)"] = self.off_target(lab, scale)
        facts["norm"] = float(np.linalg.norm(directions.own(lab)))
        if lab.task.has_corrupt:
            facts["probe accuracy on held-out prompts"] = directions.probe_accuracy(lab)
        if lab.architecture.heads and len(directions.sites) == 1 and not generates:
            facts["share that goes straight to the unembedding"] = self.direct_share(lab)
        if reversed_rows := int((directions.orientation(lab).signs[lab.rows] < 0).sum()):
            facts["rows oriented the other way"] = f"{reversed_rows} of {len(lab)}"
        methods = [directions.methods(lab, name), self._methods(name, scale, generates)]
        methods += [f"For comparison, the prompts were also run unsteered, with the request “{ask}”."] * bool(ask)
        data = self.data(lab, name)
        return replace(directions.notes(lab), facts=facts, curve=self._curve(lab), methods=methods, data=data)

    def data(self, lab: ht.Lab, name: str) -> dict[str, Any]:
        """What `ht.Direction.from_result` reads."""
        directions, layers = self.directions, [site.layer for site in self.directions.sites]
        tested = {"node": name, "layers": layers, "vector": (self.scale(lab) * directions.parts(lab, None)).tolist()}
        held_out = [text if isinstance(text, str) else text.as_list() for text in directions.direction.held_out]
        return {"direction": tested | {"model_type": lab.model.config.model_type, "held_out": held_out}}

    def _methods(self, name: str, scale: float, generates: bool) -> str:
        doses = f"“{name}” was added at the doses {', '.join(f'{scale * dose:.3g}' for dose in self.doses)}."
        harm = f"wrecked at most {MOST_WRECKED:.0%} more texts" if generates else f"kept the KL under {MOST_KL} nats"
        return doses + self.chooses * (
            " Their scale was chosen on the calibration rows, among half octaves from 1/64 of the stream's norm to "
            f"twice it: the largest that {harm} or, if none did, the smallest."
        )

    def _asking(self, lab: ht.Lab, ask: str) -> dict[str, float | str]:
        """What the request does without steering, beside what the furthest dose does on the same prompts."""
        unsteered, gap, furthest = lab.run(on=self.on), np.mean(lab.gaps()), max(reversed(self.ends), key=abs)
        asked, steered = lab.asking(ask, self.on).run(), self.response(lab, [None], [furthest])
        prompts = f"on the first {len(lab)} prompts"
        return {
            f"change from asking in the prompt, {prompts}": float((asked - unsteered).mean() / gap),
            f"change from dose {furthest * self.scale(lab):.3g} on those": float((steered - unsteered).mean() / gap),
        }

    def direct_share(self, lab: ht.Lab) -> float:
        """How much of the effect remains when no later head or MLP may respond."""
        site, paths = self.directions.sites[0], []
        values = lab.read(site, self.on)
        for dose in (self.doses[0], self.doses[-1]):
            source = lab.read(site, self.on, edits=self.added(lab, None, dose)) if dose else values
            paths.append(ht.PatchPath(site, "logits", through_mlps=False, source=source))
        low, high = lab.run_many(paths, on=self.on).mean(axis=1)
        total = float(self.effect(lab, [None]).mean())
        return self.sign * float(high - low) / len(self.ends) / total if total else float("nan")

    def _curve(self, lab: ht.Lab) -> ht.Curve | None:
        gap, rng = np.mean(lab.gaps()), lab.random("dose-response")
        if gap <= 0:
            return None

        def lines(vectors: Sequence[np.ndarray | None]) -> list[list[float]]:
            return ((self.response(lab, vectors, self.doses) - lab.run(on=self.on)).mean(axis=2) / gap).tolist()

        count = 2 if isinstance(lab.metric, ht.Generated) else DRAWN_CONTROLS
        drawn = {
            controls.name: lines([controls.draw(lab, rng) for _ in range(count)])
            for controls in self.directions.controls()
            if not controls.missing
        }
        label = "change, as a share of the gap" if lab.task.has_corrupt else "change in the metric"
        doses = [dose * self.scale(lab) for dose in self.doses]
        return ht.Curve(x_label="dose", y_label=label, x=doses, y=lines([None])[0], background=drawn)
