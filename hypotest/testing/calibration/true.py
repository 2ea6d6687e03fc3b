"""The kinds of true hypothesis."""

import hypotest as ht
from hypotest.testing import superposition, wired
from hypotest.testing.calibration.cases import Case, nodes_only, writers

EVERY_CLAIM = ["contributes", "necessary", "sufficient", "minimal", "wired", "edges_sufficient", "scrubbed"]


def whole_circuit(case: Case) -> ht.Hypothesis:
    wiring = case.wiring(backup=False)
    return case.hypothesis(wiring, wiring.graph(), EVERY_CLAIM)


def with_backups(case: Case) -> ht.Hypothesis:
    wiring = case.wiring(backup=True)
    return case.hypothesis(wiring, wiring.graph(), EVERY_CLAIM)


def true_part(case: Case) -> ht.Hypothesis:
    """In turn: the movers write the answer, one edge into them, the upstream heads are needed, and junk is not.

    Of the upstream heads only the reader contributes when denoised, and an eighth of their controls hold it.
    """
    wiring, rng = case.wiring(), case.rng
    graph, claims = [
        (writers(wiring.heads["movers"]), ["contributes", "necessary", "wired"]),
        (wiring.graph().subgraph([rng.choice(list(wired.UPSTREAM)), "movers"]), ["wired"]),
        (wiring.graph().subgraph(wired.UPSTREAM), ["necessary"]),
        (writers(rng.sample(wiring.heads["junk"], rng.randint(1, 12))), ["irrelevant"]),
    ][case.index % 4]
    return case.hypothesis(wiring, graph, claims)


def true_direction(case: Case) -> ht.Hypothesis:
    """Cat against dog, where the movers have written it: fitted on the task, or on texts."""
    return case.steering(case.wiring(), ht.Direction(*case.texts()) if case.index % 2 else ht.Direction())


def true_feature(case: Case) -> ht.Hypothesis:
    """The main cause, or all three."""
    return case.features(list(superposition.CAUSES) if case.index % 2 else [0])


def lone_mover(case: Case) -> ht.Hypothesis:
    """A pure chain: each link alone can stop it, so many controls move the whole gap too."""
    wiring = case.wiring(movers=1)
    return case.hypothesis(wiring, nodes_only(wiring.graph()))
