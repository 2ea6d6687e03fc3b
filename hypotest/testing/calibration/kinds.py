"""The study's rows: each kind of hypothesis, how many there are, and the targets."""

from collections.abc import Callable
from typing import NamedTuple

import hypotest as ht
from hypotest.testing.calibration import false, features, finer, near, true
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
        Kind(FALSE, "Attention to the wrong token, or from junk", 80, finer.wrong_attention),
        Kind(FALSE, "Idle or junk neurons", 80, finer.idle_neurons),
        Kind(FALSE, "One of eight equal neurons", 80, finer.one_of_equal_neurons),
        Kind(FALSE, "A subspace that is not read", 60, finer.unread_subspace),
        Kind(FALSE, "A subspace that wakes a dormant path", 60, finer.dormant_path),
        Kind(FALSE, "A direction that is not needed", 80, finer.unneeded_direction),
        Kind(FALSE, "Meaningless labels, projected out", 300, finer.meaningless_removal),
        Kind(FALSE, "An edge between streams that carries nothing", 72, finer.late_stream_edge),
        Kind(FALSE, "No better than its rival", 120, finer.no_better_than_rival),
        Kind(FALSE, "Attention, neuron or removal just short", 90, finer.finer_just_short),
        Kind(FALSE, "Wrong edge between features", 90, features.wrong_feature_edge),
        Kind(FALSE, "Feature graph padded with junk", 80, features.padded_features),
        Kind(FALSE, "Feature graph with a feature missing", 60, features.missing_feature),
        Kind(FALSE, "Effect hidden in the error term", 60, features.hidden_in_the_error),
        Kind(FALSE, "Features or their edge just short", 75, features.features_just_short),
        Kind(CLEAR, "The whole circuit", 30, true.whole_circuit),
        Kind(CLEAR, "The whole circuit, with backups", 30, true.with_backups),
        Kind(CLEAR, "A circuit with one mover", 20, true.lone_mover),
        Kind(CLEAR, "A true part", 60, true.true_part),
        Kind(CLEAR, "A true direction", 40, true.true_direction),
        Kind(CLEAR, "A true SAE feature", 40, true.true_feature),
        Kind(CLEAR, "True attention", 30, finer.true_attention),
        Kind(CLEAR, "True neurons", 30, finer.true_neurons),
        Kind(CLEAR, "A true subspace", 40, finer.true_subspace),
        Kind(CLEAR, "A needed direction", 30, finer.needed_direction),
        Kind(CLEAR, "A true edge between streams, directions or subspaces", 36, finer.true_stream_edge),
        Kind(CLEAR, "Better than its rival", 30, finer.better_than_rival),
        Kind(CLEAR, "True transcoder features", 45, features.true_transcoder_features),
        Kind(CLEAR, "A true feature graph", 40, features.true_feature_graph),
        Kind(NARROW, "Effect just past its threshold", 45, near.just_past),
    )
}
