"""Notes for tests that would succeed whatever the model does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import hypotest as ht

CUTS_EVERY_PATH = "the patch is vacuous: it cuts every path to the answer, in any model"
FINAL_STREAM = "the test is vacuous: in any model, some direction of the final stream is the answer itself"
AT_AN_END = "the test is vacuous: in any model, this site is the prompt's own tokens or the answer's only source"
EVERY_HEAD = "the test is vacuous: the graph takes every head of the model"


def takes_every_head(sites: Sequence[ht.Site], architecture: ht.Architecture) -> bool:
    """At any positions."""
    return 0 < len({head for site in sites for head in architecture.heads_of(site)}) == len(architecture.all_heads())


def unless_only_path(*groups: Sequence[ht.Site]) -> Callable[[ht.Lab], ht.Notes]:
    """Withholds the outcome if patching one of the groups cuts every path to the answer."""
    return lambda lab: ht.Notes(withhold=CUTS_EVERY_PATH if any(map(lab.cuts_every_path, groups)) else None)


def unless_vacuous(*groups: Sequence[ht.Site], patched: bool = True) -> Callable[[ht.Lab], ht.Notes]:
    """Withholds it if the groups take every head or, where each is `patched` on its own, if one is the only path."""

    def notes(lab: ht.Lab) -> ht.Notes:
        if patched and (cut := unless_only_path(*groups)(lab)).withhold:
            return cut
        whole = takes_every_head([site for sites in groups for site in sites], lab.architecture)
        return ht.Notes(withhold=EVERY_HEAD if whole else None)

    return notes


def unless_unrivalled(circuit: ht.Circuit, architecture: ht.Architecture) -> str | None:
    """The reason to withhold a claim on edges, if the graph takes every head and has no matched controls."""
    whole = takes_every_head(circuit.sites(), architecture) and ht.matched_controls(circuit, architecture).missing
    return EVERY_HEAD if whole else None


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


def edge_notes(lab: ht.Lab, circuit: ht.Circuit, edge: ht.Edge) -> ht.Notes:
    """Withholds an edge that carries everything in any model.

    One between positions passes through every head, so its receiver must not be the only path. Any other edge into the
    stream or the logits holds the skip connection, so its sender must not be.
    """
    sender, receiver = circuit[edge.sender], circuit[edge.receiver]
    if circuit.crosses_positions(edge):
        return unless_only_path(receiver.sites)(lab) if receiver.role == "part" else ht.Notes()
    into_stream = any(site.kind in ("resid", "mid", "logits") for site in receiver.sites)
    whole = sender.role == "part" and receiver.role in ("part", "logits")
    return unless_only_path(sender.sites)(lab) if into_stream and whole else ht.Notes()
