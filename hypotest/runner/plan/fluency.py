"""Where the metric is on generated text: the checks that an effect does not come from wrecking it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hypotest.core.edits import Edits
from hypotest.core.record import PROMPTS, Sample
from hypotest.experiments.checks import Check, Controls, Notes
from hypotest.lab.generated import FEWEST_TOKENS, Generated
from hypotest.lab.lab import Lab
from hypotest.runner.plan.rivals import Planned

MOST_RISE = 0.2  # in the share of prompts with wrecked text
UNFIT = 0.3  # from this share of wrecked texts without any edit, fluent text cannot be asked for
RIVALLING = 0.25  # a control's text is judged if it has this share of the candidate's effect; else it keeps all credit
SAMPLES = 4


@dataclass(frozen=True, eq=False)
class Fluency:
    """Judges the text of a check's runs. `controls` are the check's, to show one of each beside it."""

    check: Check
    controls: Sequence[Controls]

    def _runs(self, lab: Lab, candidate: Any) -> dict[str, Edits]:
        assert self.check.runs
        return dict(self.check.runs(lab, candidate))

    def _wrecked(self, lab: Lab, candidate: Any) -> np.ndarray:
        """[prompts]: whether any of the candidate's runs wrecks the text."""
        texts = lab.generate_many(self._runs(lab, candidate).values(), self.check.on)
        return _metric(lab).wrecked(lab, texts, self.check.on).sum(axis=0) > 0

    def _own(self, lab: Lab) -> tuple[np.ndarray, np.ndarray]:
        """The candidate's effects as they are measured, and where it wrecks the text."""
        own = self.check.candidate
        return lab.remember(self, lambda: (np.asarray(self.check.measure(lab, [own]))[0], self._wrecked(lab, own)))

    def effects(self, lab: Lab, candidates: Sequence[Any]) -> np.ndarray:
        """The check's, except that a wrecked text can only count against a candidate."""
        side = 1 if self.check.below is None else -1

        def credited(effects: np.ndarray, wrecked: np.ndarray) -> np.ndarray:
            return np.where(wrecked & (side * effects > 0), 0.0, effects)

        own = credited(*self._own(lab))
        if len(candidates) == 1 and candidates[0] is self.check.candidate:
            return own[None]
        measured, least = np.asarray(self.check.measure(lab, candidates)), RIVALLING * side * own.mean()
        return np.array(
            [
                credited(effects, self._wrecked(lab, control)) if side * effects.mean() > least else effects
                for control, effects in zip(candidates, measured, strict=True)
            ]
        )

    def rise(self, lab: Lab, _: Sequence[Any]) -> np.ndarray:
        return self._own(lab)[1][None].astype(float) - _metric(lab).wrecked_unedited(lab, self.check.on)

    def effect_notes(self, lab: Lab) -> Notes:
        own, already = self.check.notes_on(lab), _metric(lab).wrecked_unedited(lab, self.check.on).mean()
        unfit = f"{already:.0%} of the texts are wrecked without any edit. Generate fewer tokens, or sample them"
        (effects, wrecked), gaps = self._own(lab), self.check.gap(lab) if self.check.gap else lab.gaps()
        name, shown = f"effect with credit for wrecked texts, on the first {len(lab)} prompts", self.check.has_threshold
        facts = {name: float(effects.mean() / gaps.mean())} if shown and wrecked.any() and gaps.mean() > 0 else {}
        doubt = own.cannot_fail or (unfit if already > UNFIT else None)
        return replace(own, facts={**facts, **own.facts}, cannot_fail=doubt)

    def notes(self, lab: Lab) -> Notes:
        metric, withhold = _metric(lab), self.check.notes_on(lab).withhold
        if metric.decoding.max_new_tokens < FEWEST_TOKENS:
            withhold = f"fluency cannot be judged on under {FEWEST_TOKENS} tokens. Use more, or a next-token metric"
        facts = {"share wrecked without any edit": float(metric.wrecked_unedited(lab, self.check.on).mean())}
        methods = f"{metric.wrecking} A wrecked text added to no effect that was tested for fluency."
        return Notes(facts, withhold=withhold, methods=methods, samples=self._samples(lab.select(lab.rows[:SAMPLES])))

    def _samples(self, lab: Lab) -> list[Sample]:
        runs, on = {"unedited": None, **self._runs(lab, self.check.candidate)}, self.check.on
        for controls in self.controls:
            *_, (label, edits) = self._runs(lab, controls.draw(lab, lab.random("sample", controls.name))).items()
            runs[f"control ({controls.name}), {label}"] = edits
        texts = lab.generate_many(runs.values(), on)
        scores, wrecked = _metric(lab).scores(lab, texts), _metric(lab).wrecked(lab, texts, on)
        return [
            Sample(
                row=row,
                prompt=str(lab.task.rows[row][on]),
                run=run,
                text=str(texts[r][p]),
                score=scores[r, p],
                wrecked=wrecked[r, p],
            )
            for p, row in enumerate(lab.rows.tolist())
            for r, run in enumerate(runs)
        ]


def _metric(lab: Lab) -> Generated:
    assert isinstance(lab.metric, Generated)
    return lab.metric


def with_fluency(planned: Planned) -> Iterator[tuple[str, Check]]:
    """A check that names its runs gets no credit for wrecked texts and, if it has a threshold, a check of fluency."""
    for name, check in planned:
        if not check.runs or check.absolute or (check.above is not None and check.below is not None):
            yield name, check
            continue
        alike = (c for owner, c in planned if (owner, c.claim, c.subject) == (name, check.claim, check.subject))
        fluency = Fluency(check, [controls for c in alike for controls in c.all_controls if not controls.missing])
        yield name, replace(check, measure=fluency.effects, notes=fluency.effect_notes)
        if check.has_threshold:
            rise = Check(
                check.claim,
                f"{check.subject}, fluency (rise in wrecked texts)",
                fluency.rise,
                below=MOST_RISE,
                side_condition=True,
                gap=lambda lab: np.ones(len(lab)),
                share_of=PROMPTS,
                notes=fluency.notes,
                about=check.about,
                uses=check.uses,
                inputs=check.inputs,
            )
            yield name, rise
