"""The verdict on a hypothesis, and the outcome of a check."""

from enum import StrEnum


class Verdict(StrEnum):
    SURVIVED = "survived"
    FALSIFIED = "falsified"
    INCONCLUSIVE = "inconclusive"


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Undecided(StrEnum):
    """Why an outcome is inconclusive."""

    OPEN = "open"
    WITHHELD = "withheld"
    SKIPPED = "skipped"
    CRASHED = "crashed"
