"""A hand-wired GPT-2 of 3 layers and 16 heads a layer, whose circuit is known by construction.

    wiring = wired.Wiring()                      # from hypotest.testing import wired
    ht.run(wiring.hypothesis())                  # SURVIVED; `wiring.hypothesis(wiring.decoy())` is FALSIFIED
    wiring.save(folder)                          # then model=folder, with wired.task() and wiring.graph()

The task is a lookup: "red cat barn RED ?" is answered by "cat". In layer 0, the labeller copies the colour at KEY to
ITEM, the reader encodes the animal at ITEM, and the cue head copies the colour at CUE to END. In layer 1, the movers
match the cue (q) with the label (k) and write the animal (v); the negative head does the same against the answer.
Every other head, and every MLP, is junk: it moves the logits on each prompt, and its mean effect is exactly zero.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx

import hypotest as ht
from hypotest.testing.wired_weights import ANIMALS, COLOURS, HEADS, LAYERS, OPENERS, PLACES, TOKENIZER, Weights

# Each upstream node: its position, the position that it reads, the column that it computes, and the port that it feeds.
UPSTREAM = {
    "cue": ("END", "CUE", "colour", "q"),
    "labeller": ("ITEM", "KEY", "colour", "k"),
    "reader": ("ITEM", "ITEM", "animal", "v"),
}


def task(n: int | None = None, seed: int = 0, one_way: bool = False) -> ht.Task:
    """Positions KEY, ITEM and CUE; variables colour, animal and place. The corruption changes colour and animal.

    With `one_way`, for steering, the answer is always "cat", and the foil and the corrupt animal are always "dog".
    """

    def draw(rng: random.Random) -> dict[str, Any]:
        colour, other_colour = rng.sample(COLOURS, 2)
        animal, other_animal, foil = ("cat", "dog", "dog") if one_way else rng.sample(ANIMALS, 3)
        place, opener = rng.choice(PLACES), rng.choices(OPENERS, k=rng.randint(1, 2))
        clean, corrupt = (
            " ".join([*opener, key, item, place, key.upper(), "?"])
            for key, item in ((colour, animal), (other_colour, other_animal))
        )
        positions = {"@KEY": len(opener), "@ITEM": len(opener) + 1, "@CUE": len(opener) + 3}
        variables = {"colour": colour, "animal": animal, "place": place}
        return {"clean": clean, "corrupt": corrupt, "answer": animal, "foil": foil, **positions, **variables}

    return ht.Task.from_generator(draw, n, seed, name="lookup")


@dataclass(frozen=True)
class Wiring:
    """`movers` holds each mover's share of the gap; the negative head has the rest, if they add up to over 1.

    With `backup` there are two cue heads, and either is enough. `spread` and `noise` set how much prompts differ,
    through the movers and through the junk. `seed` picks the junk's weights, and which heads play which part.
    """

    movers: tuple[float, ...] = (0.75, 0.5)
    backup: bool = False
    spread: float = 0.3
    noise: float = 0.05
    seed: int = 0

    @cached_property
    def heads(self) -> dict[str, list[str]]:
        """The heads of "cue", "labeller", "reader", "movers", "negative" (which may have none) and "junk"."""
        rng = random.Random(self.seed)
        free = [[f"a{layer}.h{head}" for head in rng.sample(range(HEADS), HEADS)] for layer in range(LAYERS)]
        counts = {"cue": 1 + self.backup, "labeller": 1, "reader": 1, "movers": len(self.movers)}
        counts["negative"] = int(sum(self.movers) > 1 + 1e-9)
        heads = {name: [free[name not in UPSTREAM].pop() for _ in range(count)] for name, count in counts.items()}
        return heads | {"junk": [head for layer in free for head in layer]}

    @cached_property
    def shares(self) -> dict[str, float]:
        """What each mover, and the negative head, writes to the logits, as a share of the gap."""
        if sum(self.movers) < 1 - 1e-9:
            raise ValueError(f"the movers' shares must add up to at least 1, and {self.movers} do not.")
        shares = dict(zip(self.heads["movers"], self.movers, strict=True))
        return shares | dict.fromkeys(self.heads["negative"], 1 - sum(self.movers))

    @cached_property
    def model(self) -> Any:
        weights = Weights(self.noise, self.seed)
        for head in self.heads["cue"]:
            weights.copier(head, at="end", source="cue", reads="colour", writes="query")
        weights.copier(self.heads["labeller"][0], at="item", source="key", reads="colour", writes="label")
        weights.copier(self.heads["reader"][0], at="item", source="item", reads="animal", writes="content")
        weights.movers(self.shares, self.spread)
        return weights.model

    def save(self, folder: str | Path) -> str:
        """Write the model and its tokenizer, and return the value for `model=`."""
        self.model.save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return str(folder)

    def graph(self) -> nx.DiGraph:
        """The true circuit, from input to logits. Every claim but `irrelevant` holds of it."""
        graph = nx.DiGraph()
        writers = {name: sign for name, sign in (("movers", "+"), ("negative", "-")) if self.heads[name]}
        for name, (at, source, column, port) in UPSTREAM.items():
            heads = self.heads[name]
            graph.add_node(name, components=heads, at=at, depends_on=[column], redundant=len(heads) > 1)
            graph.add_edge(f"input@{source}", name, into="v")
            graph.add_edges_from((name, writer, {"into": port}) for writer in writers)
        for name, sign in writers.items():
            graph.add_node(name, components=self.heads[name], at="END", sign=sign, depends_on=["animal"])
            graph.add_edge(name, "logits")
        return graph

    def decoy(self) -> nx.DiGraph:
        """Two junk heads, said to write the answer."""
        graph = nx.DiGraph([("junk", "logits")])
        graph.add_node("junk", components=self.heads["junk"][-2:], at="END")
        return graph

    def hypothesis(
        self, graph: nx.DiGraph | None = None, claims: Iterable[str] | None = ("contributes",), **options: Any
    ) -> ht.Hypothesis:
        """By default, the true graph with its cheapest claim; `claims=None` makes all that a graph makes by default."""
        defaults = {} if "model" in options else {"model": self.model, "tokenizer": TOKENIZER}
        options = defaults | {"task": task()} | options
        graph = self.graph() if graph is None else graph
        return ht.Hypothesis("These heads look up the animal.", graph=graph, claims=claims, **options)
