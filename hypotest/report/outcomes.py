"""Ties checks back to what they bear on: the graph's nodes and edges, and the same checks under `--vary`."""

from collections import defaultdict
from typing import NamedTuple

from hypotest.core.outcomes import Outcome, Undecided
from hypotest.core.record import CheckRecord, Result, Variation
from hypotest.report.formatting import status_of

Part = str | tuple[str, str]


class Standing(NamedTuple):
    """`status` is pass, fail, open or untested. It is `joint` if no check is about this node or edge alone."""

    status: str = "untested"
    joint: bool = False

    def __str__(self) -> str:
        return self.status + ", together with others" * self.joint


def standings_of(checks: list[CheckRecord]) -> dict[Part, Standing]:
    """For each node and edge, the worst outcome of its own checks or, if it has none, of those that it shares."""
    own: dict[Part, set[str]] = defaultdict(set)
    shared: dict[Part, set[str]] = defaultdict(set)
    for check in checks:
        parts: set[Part] = {*check.nodes, *check.edges}
        for part in parts if (status := status_of(check)) != Undecided.SKIPPED else ():
            (own if len(parts) == 1 else shared)[part].add(status)
    standings: dict[Part, Standing] = defaultdict(Standing)
    for part, statuses in (shared | own).items():
        worst = "fail" if Outcome.FAIL in statuses else "pass" if statuses == {Outcome.PASS} else "open"
        standings[part] = Standing(worst, part not in own)
    return standings


def flips_of(result: Result) -> list[Variation]:
    return [variation for variation in result.variations if variation.verdict not in (None, result.verdict)]


def changes_of(result: Result, variation: Variation) -> list[tuple[CheckRecord, CheckRecord]]:
    """The checks, before and after, whose outcome the variation changes. Those skipped on either side are left out."""
    before = {(check.experiment, check.claim, check.subject): check for check in result.checks}
    changed = [
        (old, new)
        for new in variation.checks
        if (old := before.get((new.experiment, new.claim, new.subject)))
        and old.outcome != new.outcome
        and Undecided.SKIPPED not in (status_of(old), status_of(new))
    ]
    return sorted(changed, key=lambda pair: Outcome.FAIL not in (pair[0].outcome, pair[1].outcome))
