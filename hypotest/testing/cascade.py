"""A hand-wired GPT-2 whose transcoder features, and the edges between them, are known by construction.

A prompt lists words, and one head adds them up at END. In MLP 0, an "early" feature detects each word. In MLP 1, a
"late" feature reads each early one, and those of the three causes write the answer. Idle features fire with a cause,
and nothing reads them. Background features move the answer on each prompt, with a mean effect of zero.
"""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
import torch
from torch import Tensor

import hypotest as ht
from hypotest.testing.blank import blank_model, spaces
from hypotest.testing.tiny import word_tokenizer

CAUSES, BACKGROUND, ACTIVE = 3, 42, 10  # a prompt has some of the causes, and ACTIVE background words
FEATURES = 2 * CAUSES + BACKGROUND
WORDS = [f"w{word}" for word in range(CAUSES + BACKGROUND)]
TOKENIZER = word_tokenizer([*WORDS, "-", "?", "yes", "no"])
WIDTH, GAP = 148, 6.0
PRESENT = 2 ** (CAUSES - 1) / (2**CAUSES - 1)  # the share of clean prompts that have a given cause
SHARP = 100.0  # with its input scaled by this, GELU is ReLU
SITES = {"early": "m0@END", "late": "m1@END"}


def task(seed: int = 0) -> ht.Task:
    """The corrupt prompt has no cause, and other background words."""

    def draw(rng: random.Random) -> dict[str, str]:
        present = rng.randrange(1, 2**CAUSES)
        causes = [WORDS[cause] if present >> cause & 1 else "-" for cause in range(CAUSES)]
        clean, corrupt = (" ".join([*c, *rng.sample(WORDS[CAUSES:], ACTIVE), "?"]) for c in (causes, ["-"] * CAUSES))
        return {"clean": clean, "corrupt": corrupt, "answer": "yes", "foil": "no"}

    return ht.Task.from_generator(draw, seed=seed, name="causes")


@dataclass(frozen=True)
class Cascade:
    """`shares` holds each cause's share of the gap. `noise` is the most that a background word moves the answer.

    A part `hidden` of each share goes through a neuron of MLP 1 that the transcoder lacks, and so through its error.
    """

    shares: tuple[float, ...] = (0.5, 0.3, 0.2)
    hidden: float = 0.0
    noise: float = 0.03
    seed: int = 0

    @cached_property
    def _orders(self) -> dict[str, list[int]]:
        return {layer: random.Random(f"{self.seed} {layer}").sample(range(FEATURES), FEATURES) for layer in SITES}

    def features(self, layer: str, kind: str = "cause") -> list[int]:
        """The "early" or "late" features of a kind: "cause" or "idle", by cause, or "background"."""
        start, end = {"cause": (0, CAUSES), "background": (CAUSES, len(WORDS)), "idle": (len(WORDS), FEATURES)}[kind]
        return self._orders[layer][start:end]

    @cached_property
    def _spaces(self) -> tuple[Tensor, ...]:
        """The directions of the words, the early features, the late ones and the hidden neurons."""
        return spaces(WIDTH, self.seed, [len(WORDS), FEATURES, FEATURES, CAUSES])

    def _weights(self, layer: str) -> tuple[Tensor, Tensor]:
        """What each feature reads and writes [features, width]. An idle one reads what its cause's feature does."""
        inputs, outputs = self._spaces[layer == "late" :][:2]
        reads, places = torch.cat([inputs[: len(WORDS)], inputs[:CAUSES]]), torch.tensor(self._orders[layer]).argsort()
        return reads[places], outputs[places]

    @cached_property
    def transcoders(self) -> Any:
        def transcoder(reads: Tensor, writes: Tensor) -> Any:
            bias, least = torch.zeros(FEATURES), torch.full([FEATURES], 0.01)
            return ht.sae.Transcoder(reads, bias, writes[:, None], torch.zeros(WIDTH), threshold=least)

        return ht.sae.Transcoders({number: transcoder(*self._weights(layer)) for number, layer in enumerate(SITES)})

    @cached_property
    def model(self) -> Any:
        model, (words, early, late, unlisted) = (
            blank_model(len(TOKENIZER), 2, 1, WIDTH, FEATURES + CAUSES),
            self._spaces,
        )
        model.transformer.wte.weight[TOKENIZER.convert_tokens_to_ids(WORDS)] = words
        attention, tokens = model.transformer.h[0].attn, CAUSES + ACTIVE + 2
        attention.c_attn.weight[:, 2 * WIDTH :] = torch.eye(WIDTH)
        attention.c_proj.weight.copy_(tokens * torch.eye(WIDTH))
        for block, layer in zip(model.transformer.h, SITES, strict=True):
            reads, writes = self._weights(layer)
            block.mlp.c_fc.weight.copy_(SHARP * torch.cat([reads, early[:CAUSES] * (layer == "late")]).T)
            block.mlp.c_proj.weight.copy_(torch.cat([writes, unlisted]) / SHARP)
        shares = torch.tensor(self.shares) / PRESENT
        leaks = torch.empty(BACKGROUND).uniform_(-1, 1, generator=torch.Generator().manual_seed(self.seed))
        readout = torch.cat([(1 - self.hidden) * shares, self.noise * leaks]) @ late[: len(WORDS)]
        model.lm_head.weight[TOKENIZER.convert_tokens_to_ids("yes")] = GAP * (readout + self.hidden * shares @ unlisted)
        return model

    def add(self, graph: nx.DiGraph, name: str, layer: str, features: list[int]) -> None:
        graph.add_node(name, components=[SITES[layer]], transcoder=self.transcoders, features=features)

    def graph(self, error: bool = False, causes: Any = range(CAUSES)) -> nx.DiGraph:
        """For each cause, "early 0" -> "late 0" -> "logits". With `error`, "early 0" -> "error" -> "logits" too."""
        graph = nx.DiGraph()
        for cause in causes:
            for layer in SITES:
                self.add(graph, f"{layer} {cause}", layer, [self.features(layer)[cause]])
            graph.add_edge(f"early {cause}", f"late {cause}", weight=PRESENT)
            graph.add_edge(f"late {cause}", "logits", weight=GAP * self.shares[cause] * (1 - self.hidden))
        if error:
            graph.add_node("error", components=[SITES["late"]], transcoder=self.transcoders, error=True)
            graph.add_edges_from([("early 0", "error"), ("error", "logits")])
        return graph

    def save(self, folder: str | Path) -> str:
        self.model.save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return str(folder)
