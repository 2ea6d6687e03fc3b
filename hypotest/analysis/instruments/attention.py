"""Attention patterns, and scores for the patterns of well-known kinds of head."""

from collections.abc import Iterator

import numpy as np

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import mean_interval, mean_note
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site, parse_position
from hypotest.lab.lab import Lab

SEQUENCES, LENGTH = 8, 24
PATTERN_VALUES = 2**25  # how many attention weights are read at once


def attention_pattern(lab: Lab, head: str | Site, row: int | None = None, *, on: str = "clean") -> Readout:
    """One head's attention in one prompt, from each token to those that it sees."""
    site, prompt = layout.one_head(lab, head), layout.one_prompt(lab, row)
    labels = layout.token_labels(prompt, on)
    pattern = prompt.read(Site("pattern", site.layer, site.head), on)[0, : len(labels), : len(labels)].cpu().double()
    values = np.where(np.tri(len(labels), dtype=bool), pattern.numpy(), np.nan)
    return layout.pairs(f"Attention of {site} ({on} prompt)", "attention", {"query": labels, "key": labels}, values)


def attention_between(lab: Lab, key: layout.Position, query: layout.Position = "END", *, on: str = "clean") -> Readout:
    """Each head's attention from the position `query` to the position `key`."""
    lab, query, key, chunks = lab.distinct(), parse_position(query), parse_position(key), []
    for chunk in lab.chunks():
        wanted = chunk.mask(query, on)[:, :, None] & chunk.mask(key, on)[:, None]
        chunks.append(_weighed(chunk, on, wanted / np.maximum(chunk.mask(query, on).sum(1), 1)[:, None, None]))
    return _by_head(lab, f"Attention from {query} to {key} ({on} prompts)", chunks, mean_note(len(lab)))


def induction_scores(lab: Lab, *, sequences: int = SEQUENCES, length: int | None = None) -> Readout:
    """On random tokens said twice: attention from the second copy to the token after the same one in the first."""
    return _scores(lab, "Induction", sequences, length)


def previous_token_scores(lab: Lab, *, sequences: int = SEQUENCES, length: int | None = None) -> Readout:
    """On the same tokens: attention to the token just before."""
    return _scores(lab, "Previous-token", sequences, length)


def duplicate_token_scores(lab: Lab, *, sequences: int = SEQUENCES, length: int | None = None) -> Readout:
    """On the same tokens: attention from the second copy to the same token in the first."""
    return _scores(lab, "Duplicate-token", sequences, length)


def repeated_tokens(lab: Lab, sequences: int, length: int | None) -> Iterator[tuple[int, ...]]:
    """The BOS if the task has one, `length` distinct random tokens, and the same again. They follow the lab's seed."""
    tokenizer, rng = lab.model.tokenizer, lab.random("repeated tokens")
    vocabulary = np.setdiff1d(
        np.arange(min(len(tokenizer), lab.model.config.get_text_config().vocab_size)), tokenizer.all_special_ids
    )
    check_count("sequences", sequences, least=1)
    longest = min(len(vocabulary), (lab.architecture.context - lab.task.bos) // 2)
    length = min(LENGTH, longest) if length is None else length
    check_count("length", length, least=2)
    if length > longest:
        raise InputError(f"length is {length}, but this model's context and vocabulary allow {longest} at most.")
    for _ in range(sequences):
        tokens = tuple(rng.choice(vocabulary, length, replace=False).tolist())
        yield (tokenizer.bos_token_id,) * lab.task.bos + tokens + tokens


def _scores(lab: Lab, kind: str, sequences: int, length: int | None) -> Readout:
    repeated = lab.on_tokens(repeated_tokens(lab, sequences, length))
    tokens = len(repeated.tokens())
    length = tokens // 2
    back = {"Induction": length - 1, "Previous-token": 1, "Duplicate-token": length}[kind]
    weights = np.eye(tokens, k=-back)
    weights[: lab.task.bos + (1 if kind == "Previous-token" else length)] = 0
    scores = [_weighed(chunk, "clean", weights[None] / weights.sum()) for chunk in repeated.chunks()]
    note = mean_note(sequences, f"sequences of {length} random tokens said twice")
    return _by_head(lab, f"{kind} scores", scores, note)


def _by_head(lab: Lab, title: str, chunks: list[np.ndarray], note: str) -> Readout:
    values = np.concatenate(chunks, axis=1)
    return layout.by_head(lab).readout(title, "attention", values.mean(1), mean_interval(values), notes=[note])


def _weighed(lab: Lab, on: str, weights: np.ndarray) -> np.ndarray:
    """Every head's attention, summed with `weights` [rows or 1, query, key]: [heads of all layers, rows]."""
    layers = [Site("patterns", layer) for layer in range(lab.architecture.layers)]
    size, sums = max(1, PATTERN_VALUES // (len(lab) * weights[0].size * max(lab.architecture.heads, 1))), []
    for start in range(0, len(layers), size):
        for patterns in lab.read(layers[start : start + size], on):  # [rows, query, heads, key]
            sums.append((patterns * patterns.new_tensor(weights)[:, :, None]).sum((1, 3)).cpu().double().numpy())
    return np.hstack(sums).T
