"""Notes for tests that would succeed whatever the model does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import hypotest as ht


def unless_vacuous(*groups: Sequence[ht.Site]) -> Callable[[ht.Lab], ht.Notes]:
    def notes(lab: ht.Lab) -> ht.Notes:
        vacuous = any(lab.cuts_every_path(sites) for sites in groups)
        return ht.Notes(
            withhold="the patch is vacuous: it cuts every path to the answer, in any model" if vacuous else None
        )

    return notes


def whole_wiring(circuit: ht.Circuit, architecture: ht.Architecture) -> str | None:
    """The reason to withhold an outcome, if the graph holds every edge of the model at every position."""

    def ports(receiver: ht.Site, into: str) -> str:
        return into if receiver.kind == "head" else "q"

    held = {
        (sender, receiver.component if receiver.kind == "logits" else receiver, port)
        for edge in circuit.edges
        for sender, receiver in circuit.pairs(edge, architecture)
        for port in ports(receiver, edge.into)
    }
    mlps = [] if circuit.mlps_given else architecture.all_mlps()
    sites = [ht.Site("input"), *architecture.all_heads(), *mlps, ht.Site("logits")]
    possible = ((a, b, port) for a in sites for b in sites if architecture.precedes(a, b) for port in ports(b, "qkv"))
    return "the test is vacuous: the graph is the whole model" if all(edge in held for edge in possible) else None
