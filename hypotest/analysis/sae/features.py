"""The features that matter most to a task, with the tokens on which they fire most."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.sae.coders import PIECE
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.analysis.sae.tokens import Tokens, tokens_at, tokens_at_each
from hypotest.core.errors import InputError

SHORTLIST = 3  # this many times the number asked for are measured exactly


@dataclass(frozen=True)
class Example:
    """A prompt, cut around the token on which a feature fires."""

    activation: float
    before: str
    token: str
    after: str


@dataclass(frozen=True)
class Candidate:
    """`effect` is the drop when the feature is zeroed, as a share of the gap. `clean` and `corrupt` are the shares of
    those prompts on which it fires."""

    feature: int
    effect: float
    clean: float
    corrupt: float | None
    examples: list[Example]


def candidates(sae: Dictionary, top: int = 10, examples: int = 3) -> list[Candidate]:
    """The `top` features, by the absolute effect of ablating each on the rows where `sae` was attached.

    Attribution (activation times gradient) makes a shortlist, and each feature on it is then zeroed and measured.
    Pass those rows as a hypothesis's `found_on`, so that it is not tested on them.
    """
    lab, tokens = sae.lab, sae.tokens
    if not (gap := float(np.mean(lab.gaps()))) > 0:
        raise InputError(
            f"the model does no better on the clean prompts than on the corrupt ones (a gap of {gap:.3g})."
        )
    guesses = _attributions(sae).abs()
    if not (features := guesses.topk(min(SHORTLIST * top, int(guesses.count_nonzero()))).indices.tolist()):
        return []
    effects = (lab.run() - lab.run_many([sae.clamp(feature) for feature in features])).mean(axis=1) / gap
    corrupt = tokens_at(lab, sae.reads, on="corrupt") if lab.task.has_corrupt else tokens
    on_clean, on_corrupt = (_activations(sae, given, features) for given in (tokens, corrupt))
    return [
        Candidate(
            features[index],
            float(effects[index]),
            tokens.share_of_prompts(on_clean[:, index] != 0),
            corrupt.share_of_prompts(on_corrupt[:, index] != 0) if lab.task.has_corrupt else None,
            _examples(sae, on_clean[:, index], examples),
        )
        for index in np.argsort(-np.abs(effects), kind="stable")[:top]
    ]


def _attributions(sae: Dictionary) -> Tensor:
    """[features]: activation times gradient, summed over tokens. Only the rows of features that fire are read."""
    gradients = torch.cat([part.values for part in tokens_at_each(sae.lab, sae.writes, gradients=True)], dim=1)
    with torch.no_grad():
        pieces = zip(sae.tokens.values.split(PIECE), gradients.split(PIECE), strict=True)
        total = gradients.new_zeros(sae.size)
        for values, slopes in pieces:
            activations = sae.encode(values)
            active = activations.any(0).nonzero()[:, 0].tolist()
            total[active] += (activations[:, active] * (slopes @ sae.rows(active).flatten(1).T)).sum(0)
    return total


def _activations(sae: Dictionary, tokens: Tokens, features: list[int]) -> Tensor:
    return torch.cat([sae.encode(piece, features) for piece in tokens.values.split(PIECE)])


def _examples(sae: Dictionary, activations: Tensor, count: int) -> list[Example]:
    """The top-activating prompts, each at its top-activating token."""
    prompts, found = sae.lab.prompts, dict[int, Example]()
    for index in activations.argsort(descending=True, stable=True).tolist():
        if len(found) == count or not activations[index] > 0:
            break
        encoded, column = prompts.encoded[row := sae.tokens.rows[index]], sae.tokens.columns[index]
        ids = encoded.prompts["clean"]
        parts = ids[encoded.bos : column], ids[column : column + 1], ids[column + 1 :]
        found.setdefault(row, Example(float(activations[index]), *map(prompts.tokenizer.decode, map(list, parts))))
    return list(found.values())
