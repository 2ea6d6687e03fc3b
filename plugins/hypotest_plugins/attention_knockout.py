"""Attention knockout (Geva et al. 2023): does it matter that these heads attend to these tokens?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import hypotest as ht
from hypotest_plugins.signs import limits

METHODS = "Attention was knocked out by masking it before the softmax, on the clean prompts."


def _read(to: Any, node: ht.Node) -> tuple[str, ...]:
    return tuple(ht.Knockout(node.sites, ht.Attribute.listed(to)).to)


class Cut(NamedTuple):
    """Heads to knock out. With a `seed`, their attention to as many other tokens, at random, is cut instead."""

    heads: tuple[ht.Site, ...]
    seed: int | None = None


@dataclass(frozen=True)
class AttentionKnockout(ht.Experiment):
    """Masking the attention that a node names must cost over `attends` of the gap."""

    name = "attention_knockout"
    claims = ("attends",)
    node_attributes = (ht.Attribute("attends", _read, positions=tuple),)
    rank = 4

    attends: float = 0.1

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["attends"] if any("attends" in node.attributes for node in circuit.nodes) else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        for node in (node for node in hypothesis.circuit.nodes if "attends" in node.attributes):
            yield ht.Check(
                "attends",
                f"{node.name} to {', '.join(node.attributes['attends'])}",
                partial(cost, to=node.attributes["attends"]),
                Cut(node.sites),
                **limits(node.sign, self.attends),
                controls=_controls(node.sites, hypothesis.architecture),
                notes=partial(_notes, node=node),
                mend=partial(self._elsewhere, node=node),
                runs=partial(_runs, to=node.attributes["attends"]),
                about=[node],
                covers=["attends", "sign"],
            )

    def _elsewhere(self, lab: ht.Lab, node: ht.Node) -> list[str]:
        """The task's positions to which these heads' attention does matter."""
        shares = {at: cost(lab, [Cut(node.sites)], (at,)).mean() / lab.gaps().mean() for at in lab.task.positions}
        return [f"Cutting their attention to {at} costs {s:+.2f}." for at, s in shares.items() if abs(s) > self.attends]


def _controls(heads: tuple[ht.Site, ...], architecture: ht.Architecture) -> list[ht.Controls]:
    matched = ht.matched_controls(ht.Circuit.of_sites(heads), architecture)

    def pool(lab: ht.Lab) -> list[Cut] | None:
        listed = matched.pool and matched.pool(lab)
        return None if listed is None else [Cut(other.sites()) for other in listed]

    return [
        ht.Controls("the same heads to other tokens", lambda _, rng: Cut(heads, int(rng.integers(2**32)))),
        ht.Controls(
            "matched heads to the same tokens",
            lambda lab, rng: Cut(matched.draw(lab, rng).sites()),
            pool,
            matched.missing,
        ),
    ]


def cost(lab: ht.Lab, cuts: Sequence[Cut], to: tuple[str, ...]) -> np.ndarray:
    return lab.run() - lab.run_many([_runs(lab, cut, to).values() for cut in cuts])


def _runs(lab: ht.Lab, cut: Cut, to: tuple[str, ...]) -> dict[str, ht.Knockout]:
    return {"knocked out": ht.Knockout(cut.heads, to if cut.seed is None else _other_tokens(lab, cut, to))}


def _masks(lab: ht.Lab, heads: Sequence[ht.Site], to: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Of the tokens that the heads can see: those named, and the others but for the first, an attention sink."""
    queries = np.any([lab.mask(at) for at in {site.at for site in heads}], axis=0)
    seen, named = np.logical_or.accumulate(queries[:, ::-1], axis=1)[:, ::-1], np.any(list(map(lab.mask, to)), axis=0)
    return seen & named, seen & ~named & (np.arange(seen.shape[1]) > 0)


def _other_tokens(lab: ht.Lab, cut: Cut, to: Sequence[str]) -> np.ndarray:
    named, others = _masks(lab, cut.heads, to)
    chosen = np.zeros_like(named)
    for index, row in enumerate(lab.rows):
        shuffled = lab.random("other tokens", cut.seed, row).permutation(np.flatnonzero(others[index]))
        chosen[index, shuffled[: named[index].sum()]] = True
    return chosen


def _notes(lab: ht.Lab, node: ht.Node) -> ht.Notes:
    to = node.attributes["attends"]
    named, others = _masks(lab, node.sites, to)
    if unseen := [at for at in to if not _masks(lab, node.sites, [at])[0].any()]:
        raise ht.InputError(f"node {node.name!r}: its heads come before {', '.join(unseen)}, and cannot attend there.")
    if 2 * len({site.component for site in node.sites}) > len(lab.architecture.all_heads()):
        return ht.Notes(withhold="the test is vacuous: the node takes most of the model's heads")
    if (others.sum(axis=1) < named.sum(axis=1)).mean() > 0.5:
        return ht.Notes(withhold="the test is vacuous: it names most of the tokens that the heads can see")
    return ht.Notes(methods=METHODS)


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [AttentionKnockout()]
