"""Attention patterns, and scores for the patterns of well-known kinds of head."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import distinct, mean_interval, mean_note
from hypotest.analysis.instruments.gradients import check_count
from hypotest.analysis.instruments.readout import Readout
from hypotest.backends.chunk import Chunk, Encoded, Ids
from hypotest.backends.program import Activations, Point
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_position
from hypotest.lab.lab import Lab

SEQUENCES, LENGTH = 8, 24


def attention_pattern(lab: Lab, head: str | Site, row: int | None = None, *, on: str = "clean") -> Readout:
    """One head's attention in one prompt, from each token to those that it sees."""
    site, batch = layout.one_head(lab, head), layout.one_prompt(lab, row, on)
    labels = layout.token_labels(batch)
    patterns = _patterns(lab, batch.chunk, batch.activations(on), site.layer)
    pattern = patterns[0, site.head, : len(labels), : len(labels)].cpu().double().numpy()
    values = np.where(np.tri(len(labels), dtype=bool), pattern, np.nan)
    return layout.pairs(f"Attention of {site} ({on} prompt)", "attention", {"query": labels, "key": labels}, values)


def attention_between(lab: Lab, key: layout.Position, query: layout.Position = "END", *, on: str = "clean") -> Readout:
    """Each head's attention from the position `query` to the position `key`."""
    lab, query, key, chunks = distinct(lab), parse_position(query), parse_position(key), []
    for batch in lab.batches(on):
        wanted = batch.where(query)[:, :, None] & batch.where(key)[:, None]
        weights = wanted / np.maximum(batch.where(query).sum(1), 1)[:, None, None]
        chunks.append(_weighed(lab, batch.chunk, batch.activations(on), weights))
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


def repeated_tokens(lab: Lab, sequences: int, length: int | None) -> Iterator[Ids]:
    """The BOS if the task has one, `length` distinct random tokens, and the same again. They follow the lab's seed."""
    tokenizer, rng = lab.model.tokenizer, lab.random("repeated tokens")
    vocabulary = np.setdiff1d(np.arange(min(len(tokenizer), lab.model.config.vocab_size)), tokenizer.all_special_ids)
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
    rows = [Encoded({"clean": ids}) for ids in repeated_tokens(lab, sequences, length)]
    length = rows[0].length // 2
    back = {"Induction": length - 1, "Previous-token": 1, "Duplicate-token": length}[kind]
    weights = np.eye(rows[0].length, k=-back)
    weights[: lab.task.bos + (1 if kind == "Previous-token" else length)] = 0
    size = max(1, lab.engine.chunk_tokens // rows[0].length)
    chunks = [Chunk(rows[start : start + size]) for start in range(0, len(rows), size)]
    scores = [_weighed(lab, c, lab.engine.activations(c, "clean"), weights[None] / weights.sum()) for c in chunks]
    note = mean_note(sequences, f"sequences of {length} random tokens said twice")
    return _by_head(lab, f"{kind} scores", scores, note)


def _by_head(lab: Lab, title: str, chunks: list[np.ndarray], note: str) -> Readout:
    values = np.concatenate(chunks, axis=1)
    return layout.by_head(lab).readout(title, "attention", values.mean(1), mean_interval(values), notes=[note])


def _weighed(lab: Lab, chunk: Chunk, run: Activations, weights: np.ndarray) -> np.ndarray:
    """Every head's attention, summed with `weights` [rows or 1, query, key]: [heads of all layers, rows]."""
    factors = lab.engine.tensor(weights.astype(np.float32))[:, None]
    sums = [(_patterns(lab, chunk, run, layer) * factors).sum((2, 3)) for layer in range(lab.architecture.layers)]
    return torch.cat(sums, dim=1).T.cpu().double().numpy()


@torch.no_grad()
def _patterns(lab: Lab, chunk: Chunk, run: Activations, layer: int) -> Tensor:
    """[rows, heads, query, key]. A stored run has the keys; the queries are made again from its stream."""
    engine, keys = lab.engine, run[Point("keys", layer)]
    rotary = engine.network.rotary(engine.tensor(chunk.positions).flatten())
    stream, heads = run[Point("stream", 2 * layer)].flatten(0, 1), list(range(lab.architecture.heads))
    queries = engine.network.layer(layer).enter("q", heads, stream[None], rotary).reshape(keys.shape)
    scores = torch.einsum("rqhw,rkhw->rhqk", queries, keys)
    return scores.masked_fill(~engine.tensor(chunk.sees)[:, None], -torch.inf).softmax(-1)
