"""Tiny random models of each family, with a word-level tokenizer and a ragged task."""

import random
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import hypotest as ht

WORDS = [f"w{index}" for index in range(30)]
FAMILIES = ("gpt2", "gpt_neox", "llama")
LAYERS, HEADS, WIDTH = 3, 4, 32


def word_tokenizer(words):
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(["<s>", "<unk>", *words])}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", unk_token="<unk>")


TOKENIZER = word_tokenizer(WORDS)


@cache
def model(family="gpt2"):
    sizes = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "hidden_size": WIDTH}
    own = {
        "gpt2": {},
        "gpt_neox": {"intermediate_size": 48},
        "llama": {"intermediate_size": 48, "num_key_value_heads": 2},
    }
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(WORDS) + 2,
        max_position_embeddings=40,
        bos_token_id=0,
        eos_token_id=0,
        **sizes,
        **own[family],
    )
    built = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in built.named_parameters():
        gain = weight.ndim == 1 and name.endswith("weight")
        weight.data = gain + 0.2 * torch.randn(weight.shape, generator=generator)
    return built


def task(rows=6, seed=0, long_answers=False):
    """Prompts of three shapes that differ at A, and sometimes at B."""
    rng, listed = random.Random(seed), []
    for _ in range(rows):
        length, a, b = rng.choice([(4, 0, 2), (6, 1, 3), (7, 2, 5)])
        clean = rng.choices(WORDS, k=length)
        corrupt = clean.copy()
        for index in [a, b][: rng.randint(1, 2)]:
            corrupt[index] = rng.choice([word for word in WORDS if word != clean[index]])
        words = rng.sample(WORDS, 6)
        answer, foil = (" ".join(words[i : i + (rng.randint(1, 3) if long_answers else 1)]) for i in (0, 3))
        prompts = {"clean": " ".join(clean), "corrupt": " ".join(corrupt)}
        listed.append({**prompts, "answer": answer, "foil": foil, "@A": a, "@B": b})
    return ht.Task(listed)


def lab(family="gpt2", rows=6, seed=0, long_answers=False, **options):
    return ht.Lab(model(family), task(rows, seed, long_answers), tokenizer=TOKENIZER, **options)
