"""The study's tables, in Markdown, and the targets that it misses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from hypotest.stats.thresholds import FIRST_LOOK
from hypotest.testing.calibration.replay import ALPHA

LEAST_POWER = 0.55  # from 50 rows
RARE = "reverse the gap"  # no test can allow for prompts that it has not seen, as a verdict on few of them says


class Row(NamedTuple):
    """One set at one size. `power` has the share that passes each default threshold of a half to a sixth its size."""

    kind: str
    name: str
    size: int
    samples: int
    truth: float
    passed: float
    failed: float
    covered: float
    holding: float
    width: float
    power: list[float]

    @property
    def wrong(self) -> float:
        return max(self.passed, self.failed)


def beyond_chance(rows: Sequence[Row]) -> list[Row]:
    """Those that are wrong so often that no pass or fail rate of 5%, among this many, would likely give it."""
    level = ALPHA / (2 * len(rows) or 1)
    return [row for row in rows if stats.binom.sf(round(row.wrong * row.samples) - 1, row.samples, ALPHA) < level]


def _by(rows: Iterable[Row], field: str) -> dict[object, list[Row]]:
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault(getattr(row, field), []).append(row)
    return groups


def _power(rows: Iterable[Row]) -> float:
    return float(np.mean([share for row in rows for share in row.power] or [np.nan]))


def _markdown(lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def tables(rows: Sequence[Row]) -> str:
    kinds = _by(rows, "kind")
    sizes, beyond = _by(kinds.get("trained", []), "size"), beyond_chance(kinds.get("trained", []))
    cells = {
        "Sets": lambda own: str(len(own)),
        "False passes: mean, worst set": lambda own: _mean_and_worst([row.passed for row in own]),
        "False failures: mean, worst set": lambda own: _mean_and_worst([row.failed for row in own]),
        "Sets over 5% beyond sampling error": lambda own: str(sum(row in beyond for row in own)),
        "95% intervals that cover the truth": lambda own: f"{np.mean([row.covered for row in own]):.1%}",
        "Width over Fieller's, effects from 0.1": lambda own: _width(row for row in own if abs(row.truth) >= 0.1),
        "Width over Fieller's, smaller effects": lambda own: _width(row for row in own if abs(row.truth) < 0.1),
        "Effects of 2 to 6 times a threshold that pass": lambda own: f"{_power(own):.0%}",
    }
    trained = [["Test rows", *map(str, sizes)], *([name, *map(cell, sizes.values())] for name, cell in cells.items())]
    designs = _by(kinds["synthetic"], "name")
    synthetic = [["False passes / failures", *(str(row.size) for row in next(iter(designs.values())))]]
    synthetic += [[str(name), *(f"{r.passed:.1%} / {r.failed:.1%}" for r in own)] for name, own in designs.items()]
    return f"{_markdown(trained)}\n\n{_markdown(synthetic)}"


def _width(rows: Iterable[Row]) -> str:
    return f"{np.nanmedian([row.width for row in rows]):.1f}"


def _mean_and_worst(shares: Sequence[float]) -> str:
    return f"{np.mean(shares):.1%}, {max(shares):.1%}"


def misses(rows: Sequence[Row]) -> list[str]:
    missed = []
    promised = [row for row in rows if RARE not in row.name or row.size >= FIRST_LOOK]
    for kind, own in _by(promised, "kind").items():
        missed += [f"{row.name}, {row.size} rows: {row.wrong:.1%} were wrong." for row in beyond_chance(own)]
        if (covered := np.mean([row.covered for row in own])) < 1 - ALPHA:
            missed.append(f"The {kind} sets' intervals cover only {covered:.1%}.")
    missed += [f"{row.name}, {row.size} rows: an interval misses its estimate." for row in rows if row.holding < 1]
    if (power := _power(row for row in rows if row.size == 50)) < LEAST_POWER:
        missed.append(f"From 50 rows, only {power:.0%} of effects of 2 to 6 times their threshold pass.")
    return missed
