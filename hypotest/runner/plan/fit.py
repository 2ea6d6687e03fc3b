"""Checks a hypothesis's graph against the model's shape and the task's tokens."""

from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import Any

from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError, located
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab


def fitted(hypothesis: Hypothesis, architecture: Architecture) -> Hypothesis:
    """The hypothesis as experiments see it."""
    _check_model(hypothesis.graph.graph, architecture)
    return hypothesis.replace(architecture=architecture, circuit=hypothesis.circuit.fitted(architecture))


def _check_model(stated: Mapping[str, Any], architecture: Architecture) -> None:
    """The width is not compared, since published circuits give wrong ones."""
    blocks = {True: "MLPs that run beside the heads (parallel_attn_mlp)", False: "MLPs that run after the heads"}
    for name in ("layers", "heads", "parallel"):
        if stated.get(name) not in (None, actual := getattr(architecture, name)):
            theirs, ours = (blocks[bool(n)] if name == "parallel" else f"{n} {name}" for n in (stated[name], actual))
            raise InputError(
                f"the circuit is of a model with {theirs}, and this model has {ours}. Name the model on which it was "
                "found, with --model (in Python, model=)."
            )


def check_positions(hypothesis: Hypothesis, lab: Lab) -> None:
    """Every position must exist in every prompt, and every edge must be able to carry something in some row."""
    circuit = hypothesis.circuit
    for node in circuit.nodes:
        with located(f"node {node.name!r}"):
            lab.check(node.sites)
            named = (hypothesis.node_attributes[name].positions(value) for name, value in node.attributes.items())
            for position in dict.fromkeys(chain((site.at for site in node.sites), *named)):
                for on in ("clean", lab.prompts.baseline):
                    lab.mask(position, on)

    @cache
    def meets(sent: str | None, received: str | None, attends: bool) -> bool:
        where = lab.mask(sent)
        return bool(((where.cumsum(axis=1) > 0 if attends else where) & lab.mask(received)).any())

    for edge in circuit.edges:
        pairs = [(s, r, "END" if r.kind == "logits" else r.at) for s, r in circuit.pairs(edge, lab.architecture)]
        given = [*circuit[edge.sender].attributes, *circuit[edge.receiver].attributes]
        crosses = circuit.crosses_positions(edge) or any(hypothesis.node_attributes[n].between_positions for n in given)
        if any(meets(s.at, at, crosses or (r.kind == "head" and edge.into != "q")) for s, r, at in pairs):
            continue
        sender, _, at = pairs[0]
        if not meets(sender.at, at, True):
            raise InputError(f"edge {edge} goes back in position, from {sender.at} to {at}.")
        raise InputError(
            f"edge {edge} goes from position {sender.at} to {at}, but only a head's keys and values carry anything "
            "between positions. Use into='k', 'v' or 'kv' on a head, or put both nodes at one position."
        )
