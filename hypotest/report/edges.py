"""Each tested edge's predicted weight, beside what was measured on the real model."""

from numbers import Real
from typing import NamedTuple

from hypotest.core.record import CheckRecord, Result


class EdgeRow(NamedTuple):
    """With the sender zeroed, the mean fall in the receiver before and after its activation, and in the metric."""

    check: CheckRecord
    predicted: float | None
    measured: float | None
    activation: float | None
    metric: float | None


def rows_of(result: Result) -> list[EdgeRow]:
    """For the checks whose `data` has an "edge"."""
    found = ((check, data) for check in result.checks if isinstance(data := check.data.get("edge"), dict))
    return [EdgeRow(check, *(_number(data.get(name)) for name in EdgeRow._fields[1:])) for check, data in found]


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, Real) else None
