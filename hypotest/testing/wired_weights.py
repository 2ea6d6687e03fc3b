"""The weights of the lookup model that `wired` describes. Each kind of information has its own axes in the stream."""

from collections.abc import Mapping

import torch
from torch import Tensor

from hypotest.testing.blank import axes, blank_model
from hypotest.testing.tiny import word_tokenizer

COLOURS = ("red", "blue", "green", "brown")
ANIMALS = ("cat", "dog", "fox", "owl", "hen", "cow")
PLACES = ("barn", "park", "yard", "wood", "lake", "hill", "road", "farm", "cave", "town", "pond", "shed")
OPENERS = ("so", "now", "then", "well", "and", "but", "yes", "look", "here", "next", "still", "again")
TOKENIZER = word_tokenizer([*COLOURS, *map(str.upper, COLOURS), *ANIMALS, *PLACES, *OPENERS, "?"])

LAYERS, HEADS, WIDTH = 3, 16, 96
HEAD_WIDTH = WIDTH // HEADS
SPACES = {"colour": 4, "animal": 6, "kind": 5, "label": 4, "query": 4, "content": 6, "answer": 6, "junk": 12}
SHARP = 40.0  # the attention score of a match; BOS scores half of it, and carries nothing
GAP = 6.0  # the mean logit difference on clean prompts


class Weights:
    """All heads and MLPs start as junk. They never read an animal, so they favour the answer and the foil alike."""

    def __init__(self, noise: float, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.model = blank_model(len(TOKENIZER), LAYERS, HEADS, WIDTH)
        used = axes(WIDTH, self.generator)[: sum(SPACES.values())]
        self.space = dict(zip(SPACES, used.split(list(SPACES.values())), strict=True))
        self.kind = dict(zip(("bos", "key", "item", "cue", "end"), self.space["kind"], strict=True))
        self._embed()
        junk, seen = self.space["junk"], torch.cat([self.space["junk"], self.space["colour"]])
        for layer, block in enumerate(self.model.transformer.h):
            block.mlp.c_fc.weight.copy_(self._random(8, seen).T)
            block.mlp.c_proj.weight.copy_(0.3 * self._random(8, junk))
            for head in range(HEADS):
                query, key, value = (2 * self._random(HEAD_WIDTH, seen) for _ in range(3))
                self._head(f"a{layer}.h{head}", query, key, value, 0.2 * self._random(HEAD_WIDTH, junk))
        animals = TOKENIZER.convert_tokens_to_ids(list(ANIMALS))
        self.model.lm_head.weight[animals] = GAP * (self.space["answer"] + noise * self._random(len(ANIMALS), junk))

    def _random(self, count: int, space: Tensor) -> Tensor:
        return torch.randn(count, len(space), generator=self.generator) @ space / len(space) ** 0.5

    def _embed(self) -> None:
        space, kind, transformer = self.space, self.kind, self.model.transformer
        for words, vectors in (
            (["<s>"], kind["bos"]),
            (COLOURS, kind["key"] + space["colour"]),
            (map(str.upper, COLOURS), kind["cue"] + space["colour"]),
            (ANIMALS, kind["item"] + space["animal"]),
            (["?"], kind["end"]),
            (PLACES + OPENERS, self._random(len(PLACES + OPENERS), space["junk"])),
        ):
            transformer.wte.weight[TOKENIZER.convert_tokens_to_ids(list(words))] = vectors
        transformer.wpe.weight.copy_(0.5 * self._random(len(transformer.wpe.weight), space["junk"]))

    def _head(self, name: str, query: Tensor, key: Tensor, value: Tensor, output: Tensor) -> None:
        """Each matrix is [up to HEAD_WIDTH, WIDTH]."""
        ports, _, outputs = self._views(name)
        for view, matrix in zip((*ports, outputs), (query, key, value, output), strict=True):
            view.zero_()[: len(matrix)] = matrix

    def _views(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        layer, head = map(int, name[1:].split(".h"))
        attention = self.model.transformer.h[layer].attn
        return (
            attention.c_attn.weight.T.unflatten(0, (3, HEADS, -1))[:, head],
            attention.c_attn.bias.unflatten(0, (3, HEADS, -1))[:, head],
            attention.c_proj.weight.unflatten(0, (HEADS, -1))[head],
        )

    def _matching(self, name: str, query: Tensor, key: Tensor, value: Tensor, output: Tensor) -> None:
        """A head that attends where the key matches the query, and otherwise to BOS."""
        keys = SHARP * HEAD_WIDTH**0.5 * torch.cat([key, self.kind["bos"][None] / 2])
        self._head(name, query, keys, value, output)
        self._views(name)[1][0, len(query)] = 1

    def copier(self, name: str, at: str, source: str, reads: str, writes: str) -> None:
        self._matching(name, self.kind[at][None], self.kind[source][None], self.space[reads], self.space[writes])

    def movers(self, shares: Mapping[str, float], spread: float) -> None:
        """A mover's strength differs between animals by up to `spread` of itself, and its mean is its share."""
        space = self.space
        for name, share in shares.items():
            order = torch.randperm(len(ANIMALS), generator=self.generator)
            gains = share * (1 + torch.linspace(-spread, spread, len(ANIMALS))[order])
            self._matching(name, space["query"], space["label"], space["content"], gains[:, None] * space["answer"])
