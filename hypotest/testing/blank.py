"""A GPT-2 with all weights zero and linear norms: the start of every hand-wired model."""

from collections.abc import Iterable

import torch
import transformers

EPSILON = 1e8  # so far above any variance that a LayerNorm only subtracts the mean


def blank_model(words: int, layers: int, heads: int, width: int, neurons: int = 8) -> transformers.GPT2LMHeadModel:
    config = transformers.GPT2Config(
        vocab_size=words,
        n_layer=layers,
        n_head=heads,
        n_embd=width,
        n_inner=neurons,
        n_positions=16,
        layer_norm_epsilon=EPSILON,
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=0,
    )
    with torch.random.fork_rng():
        model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(EPSILON**0.5 if "ln_" in name and name.endswith("weight") else 0)
    return model


def axes(width: int, generator: torch.Generator) -> torch.Tensor:
    """[width - 1, width]: orthonormal directions whose mean is zero, which the norms therefore leave alone."""
    columns = torch.cat([torch.ones(width, 1), torch.randn(width, width - 1, generator=generator)], dim=1)
    return torch.linalg.qr(columns).Q.T[1:]


def spaces(width: int, seed: int, sizes: Iterable[int]) -> tuple[torch.Tensor, ...]:
    """So many of those axes for each of several uses."""
    listed = list(sizes)
    return axes(width, torch.Generator().manual_seed(seed))[: sum(listed)].split(listed)
