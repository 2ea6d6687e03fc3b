"""The study's rows: each kind of hypothesis, how many there are, and the targets."""

from collections.abc import Callable
from typing import NamedTuple

import hypotest as ht
from hypotest.testing.calibration import false, near, true
from hypotest.testing.calibration.cases import Case

MOST_WRONG, LEAST_SURVIVING = 0.05, 0.9
FALSE, CLEAR, NARROW = "false", "true, clear margin", "true, narrow margin"


class Kind(NamedTuple):
    group: str
    label: str
    cases: int
    make: Callable[[Case], ht.Hypothesis]

    @property
    def name(self) -> str:
        return self.make.__name__


KINDS = {
    kind.name: kind
    for kind in (
        Kind(FALSE, "Random guess", 100, false.random_guess),
        Kind(FALSE, "Padded with a junk node", 80, false.junk_node),
        Kind(FALSE, "Junk inside a group", 80, false.junk_in_group),
        Kind(FALSE, "Partial circuit", 80, false.partial),
        Kind(FALSE, "Wrong port", 80, false.wrong_port),
        Kind(FALSE, "Wrong sign", 80, false.wrong_sign),
        Kind(FALSE, "Wrong `depends_on`", 80, false.wrong_depends_on),
        Kind(FALSE, "Meaningless steering labels", 400, false.meaningless_labels),
        Kind(FALSE, "Decodable but unused direction", 40, false.unused_direction),
        Kind(FALSE, "Unrelated SAE feature", 80, false.unrelated_feature),
        Kind(FALSE, "One of six equal heads", 100, false.one_of_equals),
        Kind(FALSE, "Effect just short of its threshold", 135, near.just_short),
        Kind(CLEAR, "The whole circuit", 30, true.whole_circuit),
        Kind(CLEAR, "The whole circuit, with backups", 30, true.with_backups),
        Kind(CLEAR, "A circuit with one mover", 20, true.lone_mover),
        Kind(CLEAR, "A true part", 60, true.true_part),
        Kind(CLEAR, "A true direction", 40, true.true_direction),
        Kind(CLEAR, "A true SAE feature", 40, true.true_feature),
        Kind(NARROW, "Effect just past its threshold", 45, near.just_past),
    )
}
