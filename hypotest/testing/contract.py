"""Holds an experiment to the contract."""

from typing import Any

import networkx as nx

from hypotest.core.errors import InputError
from hypotest.core.registry import registry_of
from hypotest.experiments.checks import Experiment
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.testing.bench import Bench, ContractError
from hypotest.testing.repeatability import check_repeatability
from hypotest.testing.tiny import tiny_hypothesis
from hypotest.testing.validity import check_validity


def check_experiment(
    experiment: Experiment, on: Hypothesis | nx.DiGraph | None = None, *, plugins: Any = (), device: str | None = None
) -> None:
    """Raise ContractError at the first rule that the experiment breaks.

    `on` is a hypothesis, or a graph on the tiny model, where the experiment makes all the claims it can. By default
    it is the graph of `tiny_hypothesis`. Only a few prompts are measured, and nothing is stored.
    """
    __tracebackhide__ = True
    if not isinstance(experiment, Experiment):
        raise InputError(f"check_experiment takes an ht.Experiment object, such as Ablation(), not {experiment!r}.")
    if not getattr(experiment, "name", None):
        raise ContractError("plan", f'{type(experiment).__name__} has no name. Set name = "..." in its class.')
    if not experiment.claims or isinstance(experiment.claims, str):
        raise ContractError("plan", '`claims` must list the claims that it tests, as in claims = ("my_claim",).')
    hypothesis = on if isinstance(on, Hypothesis) else tiny_hypothesis(on, experiment.claims)
    bench = Bench(experiment, hypothesis, registry_of(plugins), device)
    if not isinstance(on, Hypothesis) and len(experiment.claims) > 1:
        bench.drop_unplanned_claims()
    try:
        check_repeatability(bench)
        check_validity(bench)
    except ContractError as error:
        raise error.with_traceback(None) from None
