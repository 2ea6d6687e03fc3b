"""True and false hypotheses about steering, judged on generated text."""

import networkx as nx

import hypotest as ht
from hypotest.testing import talker
from hypotest.testing.calibration.cases import Case

JUST_SHORT = 4  # of the round's 21 words: 0.19, against a threshold of 0.2


def _model(case: Case, shouted: int | None = None) -> talker.Talker:
    return talker.Talker(shouted or case.shared.randint(10, len(talker.ROUND)), case.shared.getrandbits(32))


def _steering(case: Case, model: talker.Talker, direction: ht.Direction) -> ht.Hypothesis:
    graph = nx.DiGraph()
    graph.add_node("resid1@END:", direction=direction)
    task = talker.task(case.seed)
    return ht.Hypothesis("It makes it shout.", graph=graph, model=case._saved(model), task=task, seed=case.seed)


def _texts(case: Case) -> tuple[list[str], list[str]]:
    rows = talker.task(case.seed + 1, paired=True).take(case.rng.randint(8, 24)).rows
    return [row["clean"] for row in rows], [row["corrupt"] for row in rows]


def true_text_steering(case: Case) -> ht.Hypothesis:
    """The loud axis: fitted on texts, with or without their pairing, or given."""
    model = _model(case)
    if case.index % 3 == 2:
        return _steering(case, model, ht.Direction(vector=model.axis("loud")))
    return _steering(case, model, ht.Direction(*_texts(case), paired=case.index % 3 == 1, tokens="last"))


def wrecking(case: Case) -> ht.Hypothesis:
    """The stuck axis gives nothing but capitals, by saying one word again and again."""
    model = _model(case)
    return _steering(case, model, ht.Direction(vector=case.rng.uniform(0.5, 2) * model.axis("stuck")))


def meaningless_text_labels(case: Case) -> ht.Hypothesis:
    """A direction fitted on a random split of the texts. It may steer by luck, and counts as false all the same."""
    loud, quiet = _texts(case)
    texts = case.rng.sample(loud + quiet, 2 * len(loud))
    return _steering(case, _model(case), ht.Direction(texts[::2], texts[1::2], tokens="last"))


def text_just_short(case: Case) -> ht.Hypothesis:
    """The loud axis, in a model that shouts only four of its words."""
    model = _model(case, JUST_SHORT)
    return _steering(case, model, ht.Direction(vector=model.axis("loud")))
