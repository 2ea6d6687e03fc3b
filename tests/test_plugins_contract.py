"""hypotest.testing: the built-in experiments keep the contract, and an experiment that breaks a rule is told which."""

import itertools
import random

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import hypotest_plugins as built_in
import tiny
from hypotest.core.registry import Registry
from hypotest.experiments.checks import experiments_of
from hypotest.testing import ContractError, check_experiment, tiny_hypothesis


class RandomSAE:
    def __init__(self):
        self.weights = torch.randn(tiny.WIDTH, 128, generator=torch.Generator().manual_seed(0)) / tiny.WIDTH**0.5

    def encode(self, values):
        return (values @ self.weights).relu()

    def decode(self, features):
        return features @ self.weights.T / 2


def one_node(site="resid1@END", **attributes):
    graph = nx.DiGraph()
    graph.add_node(site, **attributes)
    return graph


def linked_directions():
    graph = nx.DiGraph([("a0.h1@END", "resid1@END"), ("resid1@END", "resid2@END"), ("resid2@END", "logits")])
    nx.set_node_attributes(graph, dict.fromkeys(["resid1@END", "resid2@END"], ht.Direction()), "direction")
    return graph


LONE_MLP = nx.DiGraph([("input", "m0"), ("m0", "logits")])
BUILT_IN = [
    (built_in.Steering(), linked_directions()),
    *((kind(), LONE_MLP) for kind in (built_in.ActivationPatching, built_in.Ablation, built_in.PathPatching)),
    (built_in.ActivationPatching(), None),
    (built_in.PathPatching(), None),
    (built_in.Ablation(), None),
    (built_in.Ablation(method="mean"), None),
    (built_in.Ablation(method="zero"), None),
    (built_in.CausalScrubbing(), None),
    (built_in.Steering(), one_node(direction=ht.Direction())),
    (built_in.Steering(), one_node(direction=ht.Direction(method="probe"))),
    (built_in.AttentionKnockout(), one_node("a1.h2@END", attends="A")),
    (built_in.Interchange(), one_node(basis=np.eye(tiny.WIDTH)[:2])),
    (built_in.SAEClamping(), one_node(sae=RandomSAE(), features=[3], clamp=4.0)),
]


@pytest.mark.parametrize(("experiment", "graph"), BUILT_IN, ids=[experiment.name for experiment, _ in BUILT_IN])
def test_built_in_experiments_keep_the_contract(experiment, graph):
    check_experiment(experiment, graph)


def test_no_built_in_experiment_is_left_out():
    installed = experiments_of(Registry()).values()
    own = {one.name for one in installed if type(one).__module__.startswith("hypotest_plugins.")}
    assert own == {experiment.name for experiment, _ in BUILT_IN}


def drop(lab, circuits):
    return lab.run() - lab.run_many([ht.Patch(circuit.sites(), source="zero") for circuit in circuits])


def probe(measure=drop, **options):
    """A sound experiment, but for what is passed in. An option that starts with `make_` is called for each plan."""

    class Probe(ht.Experiment):
        name, claims = "probe", ("probed",)

        def checks(self, hypothesis):
            nodes = hypothesis.circuit.merged()
            given = {"claim": "probed", "measure": measure, "above": 0.1}
            given["controls"] = ht.matched_controls(nodes, hypothesis.architecture)
            for key, value in options.items():
                given[key.removeprefix("make_")] = value(self, nodes) if key.startswith("make_") else value
            yield ht.Check(subject="all nodes", candidate=nodes, **given)

    return Probe()


def after(action):
    def measure(lab, circuits):
        action(lab)
        return drop(lab, circuits)

    return measure


def noisy(noise):
    return lambda lab, circuits: drop(lab, circuits) + noise(lab)


def counted(lab):
    return next(lab.remember("calls", itertools.count))


def kept_on_self(experiment, nodes):
    return after(lambda lab: setattr(experiment, "baseline", lab.run()))


def scale_weights(lab):
    lab.engine.parts.blocks[0].mlp_norm.weight.mul_(1.1)


def all_at_once(lab, circuits):
    return drop(lab, circuits[:1]).repeat(len(circuits), axis=0)


def denoised_without_its_baseline(lab, circuits):
    return lab.run_many([ht.Patch(circuit.sites(), source="zero") for circuit in circuits]) - lab.run(on="corrupt")


def reading(lab, circuits):
    return -np.array([lab.read(circuit.sites()[0]).norm(dim=-1).numpy() for circuit in circuits])


BROKEN = {
    "crash while planning": ("plan", "ZeroDivisionError", probe(make_above=lambda *_: 1 / 0)),
    "crash while measuring": ("calls", "KeyError", probe(lambda *_: {}["missing"])),
    "one row for all candidates": ("calls", r"shape \(1, 6\), not \(6,\)", probe(lambda lab, c: drop(lab, c)[0])),
    "transposed": ("calls", r"not \(6, 1\)", probe(lambda lab, c: drop(lab, c).T)),
    "only the first candidate": ("calls", "`controls` of", probe(lambda lab, c: drop(lab, c[:1]))),
    "a gap of one number": ("calls", "`gap` of", probe(gap=lambda lab: lab.run().mean())),
    "notes as a dict": ("calls", "`notes` of", probe(notes=lambda lab: {"norm": 1})),
    "not a number": ("calls", "NaN", probe(noisy(lambda lab: np.nan))),
    "numpy's global generator": ("determinism", "lab.random", probe(noisy(lambda lab: np.random.rand()))),
    "torch's global generator": ("determinism", "lab.random", probe(noisy(lambda lab: torch.rand(()).item()))),
    "an unseeded generator": (
        "determinism",
        "`measure`",
        probe(noisy(lambda lab: np.random.default_rng().random(len(lab)))),
    ),
    "random notes": ("determinism", "`notes`", probe(notes=lambda lab: ht.Notes({"norm": random.random()}))),
    "a random threshold": ("determinism", "planned other", probe(make_above=lambda *_: random.random())),
    "seeds torch": ("state", "generator of torch", probe(after(lambda lab: torch.manual_seed(0)))),
    "seeds random": ("state", "generator of random", probe(after(lambda lab: random.seed(0)))),
    "turns gradients off": ("state", "torch's global", probe(after(lambda lab: torch.set_grad_enabled(False)))),
    "changes weights": ("state", "the model", probe(after(scale_weights))),
    "changes a row": ("state", "the hypothesis|the task", probe(after(lambda lab: lab.task.rows[0].update(seen=1)))),
    "keeps a baseline": ("state", "its own attributes", probe(make_measure=kept_on_self)),
    "depends on order": ("state", "calls before it", probe(noisy(counted))),
    "reversed candidates": ("candidates", "order", probe(lambda lab, c: drop(lab, c)[::-1])),
    "one run for all": ("candidates", "its own run", probe(all_at_once)),
    "a mean for each prompt": (
        "prompts",
        "independent",
        probe(lambda lab, c: drop(lab, c).mean(axis=1, keepdims=True).repeat(len(lab), axis=1)),
    ),
    "fitted on test prompts": ("prompts", "lab.calibration", probe(lambda lab, c: drop(lab, c) / lab.run().std())),
    "a mean gap": ("prompts", "gap", probe(gap=lambda lab: np.full(len(lab), lab.run().mean()))),
    "one control": (
        "controls",
        "all the same",
        probe(controls=ht.Controls("fixed", lambda *_: ht.Circuit.of_sites([ht.Site("head", 2, 0, "END")]))),
    ),
    "ignores its candidates": (
        "controls",
        "Use `candidates`",
        probe(make_measure=lambda _, nodes: lambda lab, c: drop(lab, [nodes] * len(c))),
    ),
    "the wrong baseline": ("no-op", "could pass", probe(denoised_without_its_baseline, controls=())),
    "a threshold that zero meets": ("no-op", "could pass", probe(above=None, below=0.1, controls=())),
    "never intervenes": ("no-op", "measures the same", probe(reading)),
}


@pytest.mark.parametrize("flaw", BROKEN)
def test_a_broken_rule_is_named(flaw):
    rule, advice, experiment = BROKEN[flaw]
    with torch.enable_grad(), pytest.raises(ContractError, match=advice) as caught:
        check_experiment(experiment)
    assert caught.value.rule == rule


SOUND = {
    "plain": probe(),
    "noise by row": probe(noisy(lambda lab: np.array([lab.random("noise", row).normal() for row in lab.rows]) / 100)),
    "fitted on calibration": probe(lambda lab, c: drop(lab, c) / lab.calibration.run().std()),
    "a claim of no effect": probe(above=-0.1, below=0.1, controls=()),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_experiment_passes_and_nothing_is_left_behind(kind, tmp_path):
    before = random.getstate(), np.random.get_state()[1].tolist()
    check_experiment(SOUND[kind])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    assert not list(tmp_path.iterdir())


@tiny.each()
def test_the_tiny_hypothesis_has_a_gap_and_can_be_given(family):
    hypothesis = tiny_hypothesis(claims=["probed"], family=family)
    lab = ht.Lab(hypothesis.model, hypothesis.task, tokenizer=hypothesis.tokenizer)
    assert (lab.run() > lab.run(on="corrupt")).all()
    with pytest.raises(ContractError, match="candidates"):
        check_experiment(probe(all_at_once), hypothesis)


def test_an_experiment_that_does_not_apply_is_not_passed():
    with pytest.raises(ContractError, match="plans no check"):
        check_experiment(built_in.Steering())


@pytest.mark.parametrize(
    ("members", "advice"),
    [({"name": ""}, "no name"), ({"claims": "probed"}, "must list"), ({"claims": ("other",)}, "not in `claims`")],
)
def test_a_name_and_claims_are_required(members, advice):
    experiment = type("Changed", (type(probe()),), members)()
    with pytest.raises(ContractError, match=advice):
        check_experiment(experiment, tiny_hypothesis(claims=["probed"]))


def test_a_class_is_not_an_experiment():
    with pytest.raises(ht.InputError, match="object"):
        check_experiment(built_in.Ablation)
