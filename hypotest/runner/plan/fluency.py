"""Where the metric is on generated text: the checks that an effect does not come from wrecking it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hypotest.core.edits import Edits
from hypotest.core.record import PROMPTS, Sample
from hypotest.experiments.checks import Check, Controls, Notes
from hypotest.lab.generated import Generated
from hypotest.lab.lab import Lab
from hypotest.runner.plan.rivals import Planned

MOST_WRECKED = 0.2  # how far the share of prompts with wrecked text may rise
UNFIT = 0.3  # from this share of wrecked texts without any edit, fluent text cannot be asked for
SAMPLES = 4


@dataclass(frozen=True, eq=False)
class Fluency:
    """Judges the text of a check's own runs. `controls` are the check's, to show one of each beside it."""

    check: Check
    controls: Sequence[Controls]

    def _runs(self, lab: Lab, candidate: Any) -> dict[str, Edits]:
        assert self.check.runs
        return dict(self.check.runs(lab, candidate))

    def wrecked(self, lab: Lab) -> np.ndarray:
        """[prompts]: whether any of the runs wrecks the text."""

        def judge() -> np.ndarray:
            texts = lab.generate_many(self._runs(lab, self.check.candidate).values(), self.check.on)
            return _metric(lab).wrecked(lab, texts, self.check.on).sum(axis=0) > 0

        return lab.remember(self, judge)

    def rise(self, lab: Lab, _: Sequence[Any]) -> np.ndarray:
        return self.wrecked(lab)[None].astype(float) - _metric(lab).wrecked_unedited(lab, self.check.on)

    def fluent_effect(self, lab: Lab, candidates: Sequence[Any]) -> np.ndarray:
        """The check's own effect, except that a wrecked text can only count against the claim."""
        effects = np.asarray(self.check.measure(lab, candidates))
        against = np.minimum(effects, 0) if self.check.above is not None else np.maximum(effects, 0)
        return np.where(self.wrecked(lab), against, effects)

    def effect_notes(self, lab: Lab) -> Notes:
        own = self.check.notes_on(lab)
        already = _metric(lab).wrecked_unedited(lab, self.check.on).mean()
        unfit = f"{already:.0%} of the texts are wrecked without any edit. Generate fewer tokens, or sample them"
        return Notes(withhold=own.withhold, cannot_fail=own.cannot_fail or (unfit if already > UNFIT else None))

    def notes(self, lab: Lab) -> Notes:
        metric = _metric(lab)
        methods = (
            f"A text counted as wrecked if it was blank, if the unedited model's mean surprisal for its tokens (but "
            f"for the most surprising) was over {metric.surprisal:g} nats, or if over {metric.repetition:.0%} of its "
            "runs of three tokens were repeats."
        )
        facts = {"share wrecked without any edit": float(metric.wrecked_unedited(lab, self.check.on).mean())}
        withhold = self.check.notes_on(lab).withhold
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
    """The checks, with two more after each that names its runs."""
    for name, check in planned:
        yield name, check
        if not check.runs or (check.above is None) == (check.below is None):
            continue
        alike = (c for owner, c in planned if (owner, c.claim, c.subject) == (name, check.claim, check.subject))
        fluency = Fluency(check, [controls for c in alike for controls in c.all_controls if not controls.missing])
        side = replace(check, controls=(), runs=None, mend=None, side_condition=True)
        yield (
            name,
            replace(
                side,
                subject=f"{check.subject}, fluency (rise in wrecked texts)",
                measure=fluency.rise,
                above=None,
                below=MOST_WRECKED,
                absolute=False,
                gap=lambda lab: np.ones(len(lab)),
                share_of=PROMPTS,
                notes=fluency.notes,
            ),
        )
        subject = f"{check.subject}, with no credit for wrecked texts"
        yield name, replace(side, subject=subject, measure=fluency.fluent_effect, notes=fluency.effect_notes)
