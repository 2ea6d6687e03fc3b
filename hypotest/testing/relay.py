"""A hand-wired GPT-2 whose neurons, directions and subspaces are known by construction.

"so now hot barn ?" is answered by "yes", and the same with a cold word by "no". In layer 0, one head copies the word's
warmth from WORD to END. In MLP 1, the relay neurons read it and write the answer; the idle ones read it as strongly,
and write nothing. MLP 2 is Makelov et al.'s illusion: some neurons read the warmth and write nothing, and a dormant
one would write the answer, but never varies. Junk neurons read the other words, and have a mean effect of zero.
"""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hypotest as ht
from hypotest.testing.blank import blank_model, spaces
from hypotest.testing.tiny import word_tokenizer
from hypotest.testing.wired_weights import OPENERS, PLACES

HOT, COLD = ("hot", "warm", "mild", "sunny"), ("cold", "cool", "chilly", "icy")
TOKENIZER = word_tokenizer([*HOT, *COLD, *PLACES, *OPENERS, "?", "yes.", "no."])
LAYERS, HEADS, WIDTH, NEURONS, READERS = 3, 2, 32, 256, 64
SPACES = {"word": 1, "warmth": 1, "answer": 1, "is word": 1, "is end": 1, "junk": 8}
GAP = 6.0  # the mean logit difference on clean prompts; it is minus that on corrupt ones
LINEAR = 10.0  # a bias above which GELU is the identity


def task(seed: int = 0) -> ht.Task:
    """The corruption makes the word a cold one, and changes the place after it."""

    def draw(rng: random.Random) -> dict[str, Any]:
        opener = rng.choices(OPENERS, k=rng.randint(1, 3))
        clean, corrupt = (" ".join([*opener, rng.choice(words), rng.choice(PLACES), "?"]) for words in (HOT, COLD))
        return {"clean": clean, "corrupt": corrupt, "answer": "yes.", "foil": "no.", "@WORD": len(opener)}

    return ht.Task.from_generator(draw, seed=seed, name="warmth")


@dataclass(frozen=True)
class Relay:
    """`shares` holds each relay neuron's share of the gap. `spread` and `noise` set how much prompts differ."""

    shares: tuple[float, ...] = (0.5, 0.3, 0.2)
    spread: float = 0.3
    noise: float = 0.1
    seed: int = 0

    @cached_property
    def _order(self) -> list[int]:
        return random.Random(self.seed).sample(range(NEURONS), NEURONS)

    @property
    def neurons(self) -> dict[str, list[str]]:
        """MLP 1's "relay", "idle" and "junk" neurons."""
        names, count = [f"m1.n{neuron}" for neuron in self._order], len(self.shares)
        return {"relay": names[:count], "idle": names[count:READERS], "junk": names[READERS:]}

    @cached_property
    def _space(self) -> dict[str, torch.Tensor]:
        return dict(zip(SPACES, spaces(WIDTH, self.seed, SPACES.values()), strict=True))

    def axis(self, name: str) -> np.ndarray:
        """The stream's direction for the "word" itself, for the "warmth" that is copied from it, or for "junk"."""
        return self._space[name][0].numpy()

    @cached_property
    def model(self) -> Any:
        model, space = blank_model(len(TOKENIZER), LAYERS, HEADS, WIDTH, NEURONS), self._space
        generator = torch.Generator().manual_seed(self.seed + 1)
        ids, embedding = TOKENIZER.convert_tokens_to_ids, model.transformer.wte.weight
        warmth = 1 + torch.linspace(-self.spread, self.spread, len(HOT))[:, None]
        embedding[ids([*HOT, *COLD])] = space["is word"] + torch.cat([warmth, -warmth]) * space["word"]
        embedding[ids([*PLACES, *OPENERS])] = torch.randn(len(PLACES + OPENERS), 8, generator=generator) @ space["junk"]
        embedding[ids(["?"])] = space["is end"]
        model.lm_head.weight[ids(["yes.", "no."])] = GAP / 2 * torch.cat([space["answer"], -space["answer"]])
        self._wire_heads(model.transformer.h[0].attn)

        reads, writes = torch.zeros(2, 2, NEURONS, WIDTH)
        reads[:, self._order[:READERS]] = space["warmth"]
        reads[:, self._order[READERS:]] = 0.1 * torch.randn(NEURONS - READERS, 8, generator=generator) @ space["junk"]
        writes[0, self._order[: len(self.shares)]] = torch.tensor(self.shares)[:, None] * space["answer"]
        writes[0, self._order[READERS:]] = self.noise * space["answer"]
        reads[1, self._order[0]], writes[1, self._order[0]] = 0, space["answer"]
        for block, read, write in zip(model.transformer.h[1:], reads, writes, strict=True):
            block.mlp.c_fc.weight.copy_(read.T)
            block.mlp.c_fc.bias.fill_(LINEAR)
            block.mlp.c_proj.weight.copy_(write)
            block.mlp.c_proj.bias.copy_(-LINEAR * write.sum(0))
        return model

    def _wire_heads(self, attention: Any) -> None:
        """Head 0 copies the word to END. Head 1 attends evenly, and mixes the junk."""
        space = self._space
        query, key, value = attention.c_attn.weight.T.unflatten(0, (3, HEADS, -1))
        output = attention.c_proj.weight.unflatten(0, (HEADS, -1))
        query[0, :1], key[0, :1] = space["is end"], 200 * space["is word"]
        value[0, :1], output[0, :1] = space["word"], space["warmth"]
        value[1, :8], output[1, :8] = space["junk"], space["junk"]

    def save(self, folder: str | Path) -> str:
        """Write the model and its tokenizer, and return the value for `model=`."""
        self.model.save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return str(folder)
