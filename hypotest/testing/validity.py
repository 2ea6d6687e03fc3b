"""The rules on which the error rate of a verdict rests."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from hypotest.core.digests import Opaque, digest
from hypotest.experiments.checks import Check
from hypotest.lab.lab import Lab
from hypotest.testing.bench import Bench, ContractError, candidates_of, drawn, effects_of, name_of

DRAWS = 16


def check_validity(bench: Bench) -> None:
    plan = bench.plan()
    checks, lab = [check for _, check in plan.checks], plan.batch(0)
    candidates = [candidates_of(check, lab) for check in checks]
    effects = [effects_of(check, lab, listed) for check, listed in zip(checks, candidates, strict=True)]
    for check, listed, together in zip(checks, candidates, effects, strict=True):
        _check_candidates(bench, check, lab, listed, together)
        _check_controls(check, lab)
        if check.has_threshold:
            _check_prompts(bench, check, lab, together[0])
    _check_no_op(bench, effects)
    for check, together in zip(checks, effects, strict=True):
        if len(together) > 1 and _ties(bench, together) and np.abs(together).max() > bench.tolerance:
            raise ContractError(
                "controls", f"every control of {name_of(check)} measures as its candidate does. Use `candidates`."
            )


def _check_candidates(bench: Bench, check: Check, lab: Lab, candidates: list[Any], together: np.ndarray) -> None:
    alone = [effects_of(check, lab, [candidate])[0].tolist() for candidate in candidates]
    if not bench.same(alone, together.tolist()):
        raise ContractError(
            "candidates",
            f"{name_of(check)} gives a candidate other effects alone than beside others, so its controls are not "
            "measured as it is. Give each candidate its own run, and return the rows in the candidates' order.",
        )


def _check_controls(check: Check, lab: Lab) -> None:
    for controls in check.all_controls:
        with suppress(Opaque):
            found = [digest(control) for control in ([] if controls.missing else drawn(controls, lab, DRAWS))]
            closures = any("<" in name for one in found for name in one.foreign)  # they may differ unseen
            if len({one.key for one in found}) == 1 and not closures:
                raise ContractError(
                    "controls",
                    f"the controls {controls.name!r} of {name_of(check)} are all the same, so one win would count "
                    "many times. Draw each from the rng that is given to draw.",
                )


def _check_prompts(bench: Bench, check: Check, lab: Lab, effects: np.ndarray) -> None:
    places = np.arange(len(lab))[::-2]
    part = lab.select(lab.rows[places])
    whole, fewer = [effects[places].tolist()], effects_of(check, part, [check.candidate]).tolist()
    if check.gap:
        whole, fewer = [*whole, np.asarray(check.gap(lab))[places].tolist()], [*fewer, check.gap(part).tolist()]
    if not bench.same(whole, fewer):
        raise ContractError(
            "prompts",
            f"{name_of(check)} gives a prompt another effect or gap in other company, but a verdict takes prompts to "
            "be independent. Do not average over them, fit only on lab.calibration, and draw each prompt's random "
            "numbers from lab.random(label, row), for row in lab.rows.",
        )


class InertLab(Lab):
    """A lab in which no edit does anything."""

    def run_many(self, runs: Iterable[Any], *arguments: Any, **options: Any) -> np.ndarray:
        return super().run_many([None for _ in runs], *arguments, **options)

    def read_many(self, runs: Iterable[tuple[Any, Any]], *arguments: Any, **options: Any) -> Any:
        return super().read_many([(sites, None) for sites, _ in runs], *arguments, **options)

    def gradients(self, sites: Any, on: str = "clean", rows: Any = None, edits: Any = None) -> Any:
        return super().gradients(sites, on, rows)


def _check_no_op(bench: Bench, effects: list[np.ndarray]) -> None:
    """With every edit switched off, some check of each claim must miss its threshold or tie with its controls."""
    plan = bench.plan()
    checks, lab = [check for _, check in plan.checks], plan.batch(0)
    lab.__class__ = InertLab
    inert = [effects_of(check, lab, candidates_of(check, lab)) for check in checks]
    for claim in dict.fromkeys(check.claim for check in checks):
        own = [(check, values) for check, values in zip(checks, inert, strict=True) if check.claim == claim]
        of_no_effect = all(check.absolute or (check.above or 0) < 0 < (check.below or 0) for check, _ in own)
        if not of_no_effect and all(_could_pass(bench, check, lab, values) for check, values in own):
            raise ContractError(
                "no-op",
                f"the claim {claim!r} could pass with every edit switched off. Subtract the unedited run of the same "
                "prompts, use a threshold that zero misses, or add controls. A claim that nothing happens takes a "
                "band around zero, or absolute=True.",
            )
    if all(bench.same(on.tolist(), off.tolist()) for on, off in zip(effects, inert, strict=True)):
        raise ContractError(
            "no-op",
            "it measures the same with every edit switched off. Pass edits to lab.run or lab.run_many, and check it "
            "on a graph where they have some effect.",
        )


def _could_pass(bench: Bench, check: Check, lab: Lab, effects: np.ndarray) -> bool:
    """By the point estimate, so that a small bias counts which only many prompts would show."""
    gap = float(np.mean(check.gap(lab) if check.gap else np.abs(lab.gaps())))
    if gap <= bench.tolerance or (len(effects) > 1 and _ties(bench, effects)):
        return False
    effect, margin = effects[0].mean(), bench.tolerance
    above = check.above is None or effect > check.above * gap + margin
    return above and (check.below is None or effect < check.below * gap - margin)


def _ties(bench: Bench, effects: np.ndarray) -> bool:
    return all(bench.same(effects[0].tolist(), control.tolist()) for control in effects[1:])
