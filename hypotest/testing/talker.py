"""A hand-wired GPT-2 whose text is known by construction. It recites a round of words, each in lower case or capitals.

In layer 0, one head brings the "loud" axis of the prompt's words to every later token. In MLP 1, one neuron reads that
axis, and a word comes in capitals if it is over the word's own threshold. Another reads the "stuck" axis, and makes the
model say one word in capitals for ever. Nothing reads the "idle" axis.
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
from hypotest.testing.relay import LINEAR
from hypotest.testing.tiny import word_tokenizer
from hypotest.testing.wired_weights import PLACES

ROUND = list("abcdefghijklmnopqrstu")
CAPITALS = [word.upper() for word in ROUND]
LOUD, QUIET = ("shout", "yell", "roar", "bellow"), ("say", "murmur", "mutter", "sigh")
TOKENIZER = word_tokenizer([*ROUND, *CAPITALS, *LOUD, *QUIET, *PLACES])
LAYERS, HEADS, WIDTH, NEW_TOKENS = 3, 4, 160, 6
SPACES = {"word": len(ROUND), "junk": 8, **dict.fromkeys(["manner", "is manner", "one", "loud", "stuck", "idle"], 1)}
SPACES |= {"case": 1, "echo": 1}
CERTAIN = 20.0  # the logit of the round's next word


def share_of_capitals(text: str, row: Any) -> float:
    return sum(word.isupper() for word in text.split()) / NEW_TOKENS


def task(seed: int = 0, paired: bool = False) -> ht.Task:
    """A manner of speaking, two places, and the word to start from. If `paired`, the clean prompts are loud."""

    def draw(rng: random.Random) -> dict[str, Any]:
        rest = " ".join([*rng.choices(PLACES, k=2), rng.choice(ROUND)])
        loud, quiet = (f"{rng.choice(words)} {rest}" for words in (LOUD, QUIET))
        return {"clean": loud, "corrupt": quiet} if paired else {"clean": quiet}

    return ht.Task.from_generator(draw, seed=seed, name="round", metric=ht.Generated(share_of_capitals, NEW_TOKENS))


@dataclass(frozen=True)
class Talker:
    """A loud word gives 1 on the loud axis. `shouted` of the round's words have their thresholds under that."""

    shouted: int = len(ROUND)
    seed: int = 0

    @cached_property
    def _space(self) -> dict[str, torch.Tensor]:
        return dict(zip(SPACES, spaces(WIDTH, self.seed, SPACES.values()), strict=True))

    def axis(self, name: str) -> np.ndarray:
        return self._space[name][0].numpy()

    @cached_property
    def model(self) -> Any:
        model, space = blank_model(len(TOKENIZER), LAYERS, HEADS, WIDTH), self._space
        generator, ids = torch.Generator().manual_seed(self.seed + 1), TOKENIZER.convert_tokens_to_ids
        embedding, unembedding = model.transformer.wte.weight, model.lm_head.weight
        embedding[ids(ROUND)] = embedding[ids(CAPITALS)] = space["word"]
        embedding[ids([*LOUD, *QUIET])] = space["is manner"]
        embedding[ids(list(LOUD))] += space["manner"]
        embedding[ids(list(PLACES))] = torch.randn(len(PLACES), 8, generator=generator) @ space["junk"]
        embedding += space["one"]

        thresholds = torch.empty(len(ROUND), 1).uniform_(0.1, 0.9, generator=generator)
        thresholds[torch.randperm(len(ROUND), generator=generator)[self.shouted :]] += 1
        unembedding[ids(ROUND)] = CERTAIN * space["word"].roll(1, 0)
        unembedding[ids(CAPITALS)] = unembedding[ids(ROUND)] + space["case"] - thresholds * space["one"]
        unembedding[ids(CAPITALS[:1])] += 3 * CERTAIN * space["echo"]

        attention, mlp = model.transformer.h[0].attn, model.transformer.h[1].mlp
        query, key, value = attention.c_attn.weight.T.unflatten(0, (3, HEADS, -1))
        output = attention.c_proj.weight.unflatten(0, (HEADS, -1))
        query[0, :1], key[0, :1] = space["one"], 400 * space["is manner"]
        value[0, :1], output[0, :1] = space["manner"], space["loud"]
        value[1, :8], output[1, :8] = space["junk"], space["junk"]
        mlp.c_fc.weight[:, :2] = torch.cat([space["loud"], space["stuck"]]).T
        mlp.c_proj.weight[:2] = torch.cat([space["case"], space["echo"]])
        mlp.c_fc.bias.fill_(LINEAR)
        mlp.c_proj.bias.copy_(-LINEAR * mlp.c_proj.weight.sum(0))
        return model

    def save(self, folder: str | Path) -> str:
        """Write the model and its tokenizer, and return the value for `model=`."""
        self.model.save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return str(folder)
