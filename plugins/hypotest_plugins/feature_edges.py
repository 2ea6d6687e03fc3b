"""`wired` for edges at features and error nodes: path patching, with the change confined to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.feature_effects import Candidates
from hypotest_plugins.feature_groups import Group, StandIns
from hypotest_plugins.feature_nodes import ROLE, features_of, is_error
from hypotest_plugins.feature_notes import Judge
from hypotest_plugins.path_patching import weakest_edge
from hypotest_plugins.shapes import WHOLE, roles_of
from hypotest_plugins.signs import limits


def feature_edges(circuit: ht.Circuit) -> list[ht.Edge]:
    return [edge for edge in circuit.edges if ROLE in roles_of(circuit, edge)]


def _through_mlps(circuit: ht.Circuit) -> bool:
    sites = (site for node in circuit.with_role(ROLE) for site in node.sites)
    return circuit.mlps_given and not any(site.kind in ("mlp", "neurons", "neuron") for site in sites)


@dataclass(frozen=True, eq=False)
class FeatureEdge:
    """The sender's ablation reaches the receiver alone, whose features then take the values that they would have."""

    circuit: ht.Circuit
    edge: ht.Edge
    group: Group
    judge: Judge
    weight: float | None

    @property
    def sender(self) -> ht.Node:
        return self.circuit[self.edge.sender]

    @property
    def receiver(self) -> ht.Node:
        return self.circuit[self.edge.receiver]

    @property
    def through_heads(self) -> bool:
        """Whether the edge leads to another position, and does not itself enter keys or values."""
        if self.edge.into != "q" and any(site.kind in ("head", "attention") for site in self.receiver.sites):
            return False
        sent = {site.at for site in self.sender.sites if site.at or site.kind == "input"}
        received = {"END" if site.kind == "logits" else site.at for site in self.receiver.sites}
        return None not in received and any(one != other for one in sent for other in received)

    def _path(self, lab: ht.Lab, candidate: StandIns | None, source: str | None = None) -> ht.PatchPath:
        sent: Any = source or self.group.source
        if self.sender.role == ROLE:
            sent = self.group.ablated(lab, candidate, self.group.of([self.sender]), source, frozen=True)
        elif candidate and candidate.seed is not None:
            sent = ht.RandomChange(sent, candidate.seed)
        sites = self.receiver.sites
        if self.receiver.role == ROLE:
            read = self.group.ablated(lab, None, self.group.of([self.receiver]), "clean", frozen=True)
            sites = tuple(site for edit in read for site in edit.reads)
        into, through_mlps = self.edge.into, _through_mlps(self.circuit)
        return ht.PatchPath(self.sender.sites, sites, into, through_mlps, sent, self.through_heads)

    def _received(self, lab: ht.Lab, candidate: StandIns | None, source: Any) -> list[ht.Transfer]:
        matched = candidate if candidate and candidate.features else None
        return self.group.ablated(lab, matched, self.group.of([self.receiver]), source)

    def runs(self, lab: ht.Lab, candidate: StandIns | None, source: str | None = None) -> dict[str, Any]:
        path = self._path(lab, candidate, source)
        return {"path patched": self._received(lab, candidate, path) if self.receiver.role == ROLE else path}

    def drops(self, lab: ht.Lab, candidates: Candidates) -> np.ndarray:
        def measure() -> np.ndarray:
            return lab.run() - lab.run_many([self.runs(lab, candidate).values() for candidate in candidates])

        return lab.remember((self, tuple(candidates)), measure)

    def _falls(self, lab: ht.Lab, edits: Any, before_activation: bool = False) -> np.ndarray:
        """[prompts, tokens and features]: how far the receiver's features fall under the edits or, with none, to 0."""
        falls = []
        for site, features in features_of(self.receiver).items():
            dictionary, mask = self.group.dictionary(lab, site), lab.mask(site.at)
            mask[:, 0] &= site.at is not None
            found = []
            for run in [None] if edits is None else [None, edits(dictionary.reads)]:
                values = ht.sae.flat(lab.read(dictionary.reads, edits=run), site)
                values = values[mask] if values.ndim == 3 else values
                if before_activation:
                    found.append(dictionary.transcoder.before_activation(dictionary.inputs(values), features))
                else:
                    found.append(dictionary.encode(values, features))
            dense = np.zeros((*mask.shape, len(features)))
            dense[mask] = (found[0] - sum(found[1:])).detach().cpu().numpy()
            falls.append(dense.reshape(len(lab), -1))
        return np.hstack(falls)

    def moved(self, lab: ht.Lab, candidates: Candidates) -> np.ndarray:
        """How far the receiver's activations move, summed over its features."""
        paths = [self._path(lab, candidate) for candidate in candidates]
        return np.array([np.abs(self._falls(lab, lambda _, path=path: path)).sum(axis=1) for path in paths])

    def receivers_change(self, lab: ht.Lab) -> np.ndarray:
        """The same when the receiver itself is ablated."""
        resampled = None if self.group.source == "zero" or "clamp" in self.sender.attributes else ht.Patch
        return lab.remember(
            (self.group, self.edge.receiver, resampled), lambda: np.abs(self._falls(lab, resampled)).sum(1)
        )

    @property
    def has_activations(self) -> bool:
        return self.receiver.role == ROLE and not is_error(self.receiver)

    def brief(self, lab: ht.Lab) -> ht.Notes:
        raised = self.judge.raised(lab, [self.sender]) if self.sender.role == ROLE else None
        return replace(notes := self.judge.brief(lab), withhold=notes.withhold or raised or self._own_write(lab))

    def _own_write(self, lab: ht.Lab) -> str | None:
        if self.sender.role != ROLE or self.receiver.role != ROLE or not is_error(self.receiver):
            return None
        later = {s.component for site in self.sender.sites for s in self.group.dictionary(lab, site).writes[1:]}
        doubt = "a cross-layer feature writes to this MLP itself, which cannot be told apart from an edge to its error"
        return doubt if any(site.component in later for site in self.receiver.sites) else None

    def notes(self, lab: ht.Lab) -> ht.Notes:
        """With the sender zeroed, as a predicted weight supposes: the mean fall of the receiver and of the metric."""
        path = self._path(lab, None, "zero")
        metric = float((lab.run() - lab.run(self.runs(lab, None, "zero").values())).mean())
        data = {"predicted": self.weight, "measured": None, "activation": None, "metric": metric, "prompts": len(lab)}
        if self.receiver.role == "logits":
            data["measured"] = metric
        elif self.has_activations:
            data["activation"] = float(self._falls(lab, lambda _: path).sum(axis=1).mean())
            if "transcoder" in self.receiver.attributes:
                data["measured"] = float(self._falls(lab, lambda _: path, before_activation=True).sum(axis=1).mean())
        return replace(self.brief(lab), data={"edge": data})


def _weight(hypothesis: ht.Hypothesis, edge: ht.Edge) -> float | None:
    for sender, receiver, weight in hypothesis.graph.edges(data="weight"):
        if (str(sender), str(receiver)) == (edge.sender, edge.receiver) and isinstance(weight, Real):
            return float(weight) if np.isfinite(float(weight)) else None
    return None


def wired_checks(hypothesis: ht.Hypothesis, judge: Judge) -> Iterator[ht.Check]:
    circuit, threshold = hypothesis.circuit, judge.options.wired
    if not (edges := feature_edges(circuit)):
        return
    for edge in edges:
        if others := roles_of(circuit, edge) - WHOLE - {ROLE}:
            raise ht.InputError(f"edge {edge}: an edge cannot join features and a {min(others)}.")
    ends = {end for edge in edges for end in (edge.sender, edge.receiver)}
    group = replace(judge.group, nodes=[node for node in judge.group.nodes if node.name in ends])
    links = {edge: FeatureEdge(circuit, edge, group, judge, _weight(hypothesis, edge)) for edge in edges}
    mlps = "pass through the MLPs" if _through_mlps(circuit) else "pass through no MLP"
    how = "resampled" if group.source == "corrupt" else "zeroed"
    scope = f"Edges at features {mlps}, and through heads only between positions; their senders are {how} or clamped."
    parallel = Counter(map(str, edges))
    for edge, link in links.items():
        subject = f"{edge} ({edge.into})" if parallel[str(edge)] > 1 else str(edge)
        check = partial(ht.Check, "wired", about=[edge], scope=scope)
        sides = limits(edge.sign, threshold)
        yield check(subject, link.drops, **sides, notes=link.notes, covers=["sign"], inputs=link.weight)
        if link.has_activations:
            yield check(
                f"{subject}, on the receiver",
                link.moved,
                above=threshold,
                gap=link.receivers_change,
                share_of="the receiver's own change",
                side_condition=True,
                notes=link.brief,
            )

    def weakest(lab: ht.Lab, candidates: Candidates) -> np.ndarray:
        own = replace(circuit, edges=tuple(edges))
        return weakest_edge(lab, candidates, own, lambda lab, some, edge: links[edge].drops(lab, some), threshold / 10)

    def notes(lab: ht.Lab) -> ht.Notes:
        doubt = next(filter(None, (link.brief(lab).withhold for link in links.values())), None)
        score = "the weakest edge's effect, with its sign"
        return replace(judge, group=group).of_controls(lab, ht.Notes(withhold=doubt), score)

    yield ht.Check("wired", "the weakest edge at features", weakest, controls=group.controls, notes=notes, about=edges)
