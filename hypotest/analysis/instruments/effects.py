"""From per-prompt values to means and to shares of the gap, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from hypotest.analysis.instruments.progress import tracked
from hypotest.core.edits import Edits
from hypotest.core.errors import InputError, choose
from hypotest.core.wording import counted
from hypotest.lab.lab import Lab

SHARE = "share of the gap"
FIELLER = "Intervals are Fieller's for a ratio of means over prompts, each on its own."
STEP_ROWS = 2048  # progress is shown after this many rows' worth of runs
ROUNDING = 1e-5  # a gap below this share of the metric's size is fp32 noise
Interval = tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True)
class Patching:
    """The prompts that run, where the patched values come from, and the sign that makes a helpful site positive."""

    name: str
    on: str
    source: str
    sign: int


def patching_of(direction: str) -> Patching:
    known = {
        "denoise": Patching("denoising", "corrupt", "clean", 1),
        "noise": Patching("noising", "clean", "corrupt", -1),
    }
    choose("direction", direction, known)
    return known[direction]


def ratio_interval(numerators: np.ndarray, denominators: np.ndarray) -> Interval:
    """Fieller's 95% interval for mean(numerators [..., prompts]) / mean(denominators [prompts]).

    None for one prompt, and where the denominator's own interval holds zero, which leaves the ratio unbounded.
    """
    count, mean = len(denominators), denominators.mean()
    if count < 2:
        return None
    factor = stdtrit(count - 1, 0.975) ** 2 / (count * (count - 1))
    spread = denominators - mean
    if (room := mean**2 - factor * (spread @ spread)) <= 0:
        return None
    ratio = numerators.mean(-1) / mean
    residuals = numerators - ratio[..., None] * denominators
    shift = factor * (residuals @ spread) / room
    reach = np.sqrt(shift**2 + factor * (residuals**2).sum(-1) / room)
    return ratio - shift - reach, ratio - shift + reach


def mean_interval(values: np.ndarray) -> Interval:
    """Student's 95% interval for the mean of `values` [..., prompts]."""
    return ratio_interval(values, np.ones(values.shape[-1]))


def mean_note(count: int, unit: str = "prompts") -> str:
    if count == 1:
        return "One prompt, so there are no intervals."
    return f"Means over {count} {unit}. Intervals are Student's, each on its own."


def baselines(lab: Lab) -> np.ndarray:
    """The unedited metric [clean and corrupt, rows], or [clean, rows] for a task without corrupt prompts."""
    return np.stack([lab.run(on=on) for on in ("clean", "corrupt") if on in lab.prompts.columns])


class Gap:
    """The metric on the clean prompts less that on the corrupt ones, which is the unit of every effect.

    Without corrupt prompts it is 1, so effects are in the metric's units.
    """

    def __init__(self, lab: Lab, measured: Sequence[np.ndarray] = (), noised: bool = False) -> None:
        """`measured` holds each chunk's baselines, if the caller has taken them on its own way through the chunks.

        If they are `noised`, the clean prompts under noise stand in for the corrupt ones.
        """
        self.lab = lab
        self._unit, self._other = ("prompt", "noised") if noised else ("pair", "corrupt")
        scores = np.concatenate(measured or [baselines(chunk) for chunk in lab.chunks()], axis=1)
        self.clean, self.corrupt, self._paired = scores[0], scores[-1], len(scores) > 1
        self.each = self.clean - self.corrupt if self._paired else np.ones(len(self.clean))
        self.quantity = SHARE if self._paired else f"{lab.metric.name} lost"
        self.mean = float(self.each.mean())
        if self._paired and not abs(self.mean) > ROUNDING * np.abs([self.clean, self.corrupt]).mean():
            raise InputError(
                f"{lab.task.name}: there is no gap to take a share of. The mean {lab.metric.name} is "
                f"{self.clean.mean():.4g} on the clean prompts and {self.corrupt.mean():.4g} on the {self._other} "
                "ones. Choose a corruption that changes the model's answer."
            )

    def shares(self, runs: Sequence[Edits], patching: Patching) -> tuple[np.ndarray, Interval]:
        """Each run's exact effect, as a ratio of means."""
        base = self.clean if patching.on == "clean" else self.corrupt
        changes = patching.sign * (_run_many(self.lab, runs, patching.on) - base)
        return changes.mean(-1) / self.mean, ratio_interval(changes, self.each)

    def note(self) -> str:
        if not self._paired:
            return f"On {counted(len(self.each), 'prompt')}, {self.lab.metric.name} is {self.clean.mean():.3f}."
        pairs = f"one {self._unit}" if len(self.each) == 1 else f"{len(self.each)} distinct {self._unit}s"
        warning = f" The model does better on the {self._other} prompts." * (self.mean < 0)
        if len(self.each) > 1 and ratio_interval(self.each, self.each) is None:
            warning = " It cannot be told from zero, so the shares are unsteady and have no intervals."
        means = f"{self.clean.mean():.3f} clean and {self.corrupt.mean():.3f} {self._other}"
        return f"On {pairs}, {self.lab.metric.name} is {means}: a gap of {self.mean:.3f}.{warning}"


def _run_many(lab: Lab, runs: Sequence[Edits], on: str) -> np.ndarray:
    """`lab.run_many` in steps, so that progress can be shown."""
    values, steps, done = np.empty((len(runs), len(lab))), [], 0
    for chunk in lab.chunks():
        size, rows = max(1, STEP_ROWS // len(chunk)), slice(done, done := done + len(chunk))
        steps += [(chunk, slice(start, start + size), rows) for start in range(0, len(runs), size)]
    for chunk, some, rows in tracked(steps, "Patching"):
        values[some, rows] = chunk.run_many(runs[some], on)
    return values
