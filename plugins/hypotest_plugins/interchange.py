"""Interchange interventions on a subspace: does swapping it between two prompts swap the answer?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.partial_edges import edge_checks
from hypotest_plugins.subspaces import Candidate, Subspaces

Measure = Callable[[ht.Lab, Any], np.ndarray]
NOT_VECTORS = ("logits", "neuron", "heads", "queries", "keys", "values", "pattern", "patterns")


def _read(subspace: Any, node: ht.Node) -> ht.Subspace:
    if not isinstance(subspace, ht.Subspace):
        raise ht.InputError("subspace must be an ht.Subspace, such as ht.Subspace(rank=1). For vectors, use basis=.")
    if len(node.sites) != 1 or node.sites[0].kind in NOT_VECTORS:
        raise ht.InputError("a subspace goes on a node of one site that holds a vector, such as resid9 or m8.neurons.")
    if {"subspace", "basis"} <= node.attributes.keys():
        raise ht.InputError("it has both subspace and basis. Keep one.")
    return subspace


def _recorded(subspace: ht.Subspace) -> dict[str, Any]:
    given = {"steps": subspace.steps} if subspace.basis is None else {"basis": subspace.basis.tolist()}
    return {"rank": subspace.rank, **given}


SUBSPACE = ht.Attribute("subspace", _read, role="subspace", needs_check=False, record=_recorded)
BASIS = replace(SUBSPACE, name="basis", read=lambda basis, node: _read(ht.Subspace(basis=basis), node))


@dataclass(frozen=True)
class Interchange(ht.Experiment):
    """With the subspace patched from the corrupt prompt, the foil must win on over `accuracy` of the rows.

    A patch of the whole site must do over `whole_site` of what the subspace does, in log-odds and in accuracy. An edge
    to or from a subspace must carry over `wired` of the gap.
    """

    name = "interchange"
    claims = ("encodes", "wired")
    node_attributes = (SUBSPACE, BASIS)
    needs_corrupt = True
    rank = 1

    accuracy: float = 0.5
    whole_site: float = 0.3
    wired: float = 0.05

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["encodes"] if circuit.with_role("subspace") else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        for node in hypothesis.circuit.with_role("subspace"):
            subspaces = Subspaces.of(node)
            check = partial(ht.Check, "encodes", about=[node], uses=subspaces.uses)
            yield check(
                node.name,
                partial(swapped, subspaces=subspaces),
                above=self.accuracy,
                gap=right,
                share_of="the rows that the model gets right",
                controls=subspaces.controls(),
                notes=partial(_notes, node=node),
                scope="For encodes, an effect is the interchange accuracy, on the rows that the model gets right.",
            )
            for what, measure in (("effect", towards_foil), ("accuracy", gives_foil)):
                yield check(
                    f"{node.name}, the whole site's share of its {what}",
                    partial(_of_whole_site, measure=measure, site=subspaces.site),
                    above=self.whole_site,
                    gap=partial(_of_subspace, measure=measure, subspaces=subspaces),
                    share_of="the subspace's",
                    notes=subspaces.notes,
                    mend=partial(_dormant, site=subspaces.site),
                    side_condition=True,
                )
        yield from edge_checks(hypothesis, "subspace", self.wired, "clean")


def right(lab: ht.Lab) -> np.ndarray:
    """1 for each row whose clean prompt prefers the answer to the foil."""
    return (ht.Subspace.margins(lab, [None], [None])[0] < 0).astype(float)


def swapped(lab: ht.Lab, candidates: Sequence[Candidate], subspaces: Subspaces) -> np.ndarray:
    """1 for each row that was right, and that gives the candidate's target after the interchange."""
    runs = [ht.Add(subspaces.site, change) for change in subspaces.interchanges(lab, candidates)]
    return (ht.Subspace.margins(lab, runs, [subspaces.targets(lab, each) for each in candidates]) > 0) * right(lab)


def towards_foil(lab: ht.Lab, edit: Any) -> np.ndarray:
    unedited, edited = ht.Subspace.margins(lab, [None, edit], [None, None])
    return edited - unedited


def gives_foil(lab: ht.Lab, edit: Any) -> np.ndarray:
    return (ht.Subspace.margins(lab, [edit], [None])[0] > 0) * right(lab)


def _of_subspace(lab: ht.Lab, measure: Measure, subspaces: Subspaces) -> np.ndarray:
    return measure(lab, ht.Add(subspaces.site, subspaces.interchanges(lab, [None])[0]))


def _of_whole_site(lab: ht.Lab, _: Sequence[None], measure: Measure, site: ht.Site) -> np.ndarray:
    return measure(lab, ht.Patch(site))[None]


def _notes(lab: ht.Lab, node: ht.Node) -> ht.Notes:
    subspaces = Subspaces.of(node)
    whole = gives_foil(lab, ht.Patch(subspaces.site)).sum() / max(right(lab).sum(), 1)
    facts = {"interchange accuracy of the whole site": whole}
    return replace(subspaces.notes(lab), facts=facts, methods=subspaces.methods(lab, node.name))


def _dormant(_: ht.Lab, site: ht.Site) -> list[str]:
    return [
        f"The subspace does far more than all of {site}, so its patch probably wakes a dormant path (Makelov et al. "
        "2023). Try a site whose whole patch moves the answer."
    ]


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [Interchange()]
