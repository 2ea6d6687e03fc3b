"""The toy model of superposition (Elhage et al. 2022) as a GPT-2: 48 features in 24 dimensions, in antipodal pairs.

A prompt lists its active features, one head adds them up at END, and the logits read the sum. Each clean prompt has
one of three causes, which its corrupt prompt lacks. One more feature fires with the first cause, and is never read.
"""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hypotest as ht
from hypotest.testing.blank import axes, blank_model
from hypotest.testing.tiny import word_tokenizer

DIMENSIONS, WIDTH, GAP = 24, 32, 6.0
SITE = "resid1@END"
CAUSES = {0: 0.6, 1: 0.25, 2: 0.15}  # what zeroing each one costs, as a share of the gap
COMPANION = 3
BACKGROUND = [feature for feature in range(2 * DIMENSIONS) if feature % DIMENSIONS > COMPANION]
WORDS = [f"f{feature}" for feature in range(2 * DIMENSIONS)]
TOKENIZER = word_tokenizer([*WORDS, "-", "?", "yes", "no"])
ACTIVE = 9  # background features in a prompt; the two of a pair may both be there, and then cancel
LEAK = 0.1  # the most that one of them moves the answer, as a share of the gap


def task(seed: int = 0) -> ht.Task:
    def draw(rng: random.Random) -> dict[str, str]:
        cause, background = rng.choice(list(CAUSES)), [WORDS[feature] for feature in rng.sample(BACKGROUND, ACTIVE)]
        first = [WORDS[cause], WORDS[COMPANION] if cause == 0 else "-"]
        clean, corrupt = (" ".join([*words, *background, "?"]) for words in (first, ["-", "-"]))
        return {"clean": clean, "corrupt": corrupt, "answer": "yes", "foil": "no"}

    return ht.Task.from_generator(draw, seed=seed, name="features")


@dataclass(frozen=True)
class Superposition:
    """The model, and also its true SAE: `encode` is the toy model's own ReLU readout."""

    seed: int = 0

    @cached_property
    def directions(self) -> Tensor:
        """[features, width]"""
        half = axes(WIDTH, torch.Generator().manual_seed(self.seed))[:DIMENSIONS]
        return torch.cat([half, -half])

    def encode(self, values: Tensor) -> Tensor:
        return (values @ self.directions.T).relu().round(decimals=4)

    def decode(self, features: Tensor) -> Tensor:
        return features @ self.directions

    @cached_property
    def model(self) -> Any:
        model = blank_model(len(TOKENIZER), layers=2, heads=1, width=WIDTH)
        model.transformer.wte.weight[TOKENIZER.convert_tokens_to_ids(WORDS)] = self.directions
        attention, tokens = model.transformer.h[0].attn, ACTIVE + 4
        attention.c_attn.weight[:, 2 * WIDTH :] = torch.eye(WIDTH)
        attention.c_proj.weight.copy_(tokens * torch.eye(WIDTH))
        readout = torch.empty(DIMENSIONS).uniform_(-LEAK, LEAK, generator=torch.Generator().manual_seed(self.seed))
        readout[[*CAUSES, COMPANION]] = len(CAUSES) * torch.tensor([*CAUSES.values(), 0])
        model.lm_head.weight[TOKENIZER.convert_tokens_to_ids("yes")] = GAP * readout @ self.directions[:DIMENSIONS]
        return model

    def save(self, folder: str | Path) -> str:
        self.model.save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return str(folder)
