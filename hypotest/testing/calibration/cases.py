"""One numbered case of the study: its random choices, its model, and the hypothesis that it makes of a graph."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx as nx

import hypotest as ht
from hypotest.testing import cascade, relay, superposition, wired
from hypotest.testing.cascade import Cascade
from hypotest.testing.relay import Relay

BLOCK = 5  # consecutive cases share a model, and never prompts or controls


@dataclass
class Case:
    """`rng` makes the case's own choices, and `shared` those of its block. Models are saved under `folder`."""

    kind: str
    index: int
    folder: Path
    draw: int = 0

    def __post_init__(self) -> None:
        self.block = self.index // BLOCK
        label = self.kind + f" draw {self.draw}" * bool(self.draw)
        self.rng, self.shared = (random.Random(f"{label} {n}") for n in (self.index, f"block {self.block}"))
        self.seed = self.rng.getrandbits(32)

    def wiring(self, movers: int | None = None, negative: bool | None = None, **fixed: Any) -> wired.Wiring:
        """Two or three movers, and half the time a negative head. Each has a share of at least 0.2."""
        rng = self.shared
        count, negative = movers or rng.randint(2, 3), rng.random() < 0.5 if negative is None else negative
        total, weights = 1 + negative * rng.uniform(0.2, 0.6), [rng.uniform(1, 2) for _ in range(count)]
        drawn: dict[str, Any] = {
            "movers": tuple(sorted((total * weight / sum(weights) for weight in weights), reverse=True)),
            "backup": rng.random() < 0.3,
            "spread": rng.uniform(0.1, 0.6),
            "noise": rng.uniform(0.02, 0.2),
            "seed": rng.getrandbits(32),
        }
        return wired.Wiring(**drawn | fixed)

    def hypothesis(
        self, wiring: wired.Wiring, graph: nx.DiGraph, claims: Iterable[str] | None = None, one_way: bool = False
    ) -> ht.Hypothesis:
        task = wired.task(seed=self.seed, one_way=one_way)
        return wiring.hypothesis(graph, claims, model=self._saved(wiring), task=task, seed=self.seed)

    def steering(self, wiring: wired.Wiring, direction: ht.Direction, site: str = "resid2@END") -> ht.Hypothesis:
        graph = nx.DiGraph()
        graph.add_node(site, direction=direction)
        return self.hypothesis(wiring, graph, one_way=True)

    def texts(self) -> tuple[list[str], list[str]]:
        """From 4 to 16 texts about a cat, and as many about a dog."""
        rows = wired.task(self.rng.randint(4, 16), self.seed + 1, one_way=True).rows
        return [row["clean"] for row in rows], [row["corrupt"] for row in rows]

    def features(self, features: Sequence[int]) -> ht.Hypothesis:
        toy, graph = superposition.Superposition(self.shared.getrandbits(32)), nx.DiGraph()
        graph.add_node(superposition.SITE, sae=toy, features=features)
        model, task = self._saved(toy), superposition.task(self.seed)
        return ht.Hypothesis("These features cause the answer.", graph=graph, model=model, task=task, seed=self.seed)

    def relay(self) -> Relay:
        """From two to six relay neurons."""
        rng = self.shared
        weights = [rng.uniform(1, 2) for _ in range(rng.randint(2, 6))]
        shares = tuple(weight / sum(weights) for weight in weights)
        return Relay(shares, rng.uniform(0.1, 0.6), rng.uniform(0.02, 0.2), rng.getrandbits(32))

    def on_relay(self, toy: Relay, graph: nx.DiGraph, claims: Iterable[str] | None = None) -> ht.Hypothesis:
        model, task = self._saved(toy), relay.task(self.seed)
        return ht.Hypothesis("It has the warmth.", graph=graph, claims=claims, model=model, task=task, seed=self.seed)

    def cascade(self, hidden: float = 0.0) -> Cascade:
        """Each cause has a share of at least 0.2, and the first has the largest."""
        rng = self.shared
        weights = sorted((rng.uniform(1, 2) for _ in range(cascade.CAUSES)), reverse=True)
        shares = tuple(weight / sum(weights) for weight in weights)
        return Cascade(shares, hidden, rng.uniform(0.01, 0.1), rng.getrandbits(32))

    def on_cascade(self, toy: Cascade, graph: nx.DiGraph, claims: Iterable[str] | None = None) -> ht.Hypothesis:
        model, task = self._saved(toy), cascade.task(self.seed)
        return ht.Hypothesis("It is the circuit.", graph=graph, claims=claims, model=model, task=task, seed=self.seed)

    def _saved(self, model: wired.Wiring | Relay | Cascade | superposition.Superposition) -> str:
        folder = self.folder / f"{self.kind} {self.block}"
        return str(folder) if folder.exists() else model.save(folder)


def nodes_only(graph: nx.DiGraph) -> nx.DiGraph:
    """The graph's heads, without its edges, input or logits."""
    return nx.create_empty_copy(graph.subgraph(name for name, node in graph.nodes.items() if "components" in node))


def writers(heads: Sequence[str]) -> nx.DiGraph:
    """These heads, said to write to the logits."""
    graph = nx.DiGraph([("heads", "logits")])
    graph.add_node("heads", components=heads, at="END")
    return graph
