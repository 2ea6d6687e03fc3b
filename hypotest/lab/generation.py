"""Text under edits: the loop that chooses each next token, and how surprising the unedited model finds a text."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hypotest.lab.decoders import Runs, decoders
from hypotest.lab.decoding import Decoding, Generation
from hypotest.lab.passes import SCORED_TOKENS
from hypotest.lab.prompt_batch import PromptBatch

# From the logits [sequences, vocabulary], each one's run and row, and the step: the next tokens, and which go on.
Choose = Callable[[Tensor, np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


@torch.no_grad()
def _decode(batch: PromptBatch, runs: Runs, steps: int, choose: Choose) -> None:
    for numbers, decoder in decoders(batch, runs, steps):
        tokens = np.zeros((len(batch.rows) * len(numbers), steps), int)
        going = np.arange(len(tokens))
        for step in range(steps):
            output, goes = decoder(tokens[:, :step], going), np.zeros(len(tokens), bool)
            for start in range(0, len(going), SCORED_TOKENS):
                some, values = going[start:][:SCORED_TOKENS], output.values[0, start : start + SCORED_TOKENS, 0]
                logits = values if output.are_logits else batch.engine.parts.unembed(values)
                rows, places = np.divmod(some, len(numbers))
                tokens[some, step], goes[some] = choose(logits, np.array(numbers)[places], rows, step)
            if not len(going := np.flatnonzero(goes)):
                break


def generations(batch: PromptBatch, runs: Runs, decoding: Decoding) -> list[list[Generation]]:
    """[runs][rows]."""
    made = np.full((len(runs), len(batch.rows), decoding.max_new_tokens), -1)
    stops, tokenizer = batch.lab.model.end_tokens, batch.prompts.tokenizer

    def choose(logits: Tensor, runs: np.ndarray, rows: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        if decoding.temperature:
            logits = _narrowed(logits / decoding.temperature, decoding) + _gumbel(batch, logits, rows, step, decoding)
        best, tokens = (found.cpu().numpy() for found in logits.max(-1))
        made[runs, rows, step] = np.where(np.isfinite(best), tokens, -1)  # logits that overflow end the text
        return tokens, np.isfinite(best) & ~np.isin(tokens, stops)

    _decode(batch, runs, decoding.max_new_tokens, choose)
    lists = [[ids[ids >= 0].tolist() for ids in run] for run in made]
    texts = [tokenizer.decode([[t for t in ids if t not in stops] for ids in run], True) for run in lists]
    return [list(map(Generation.of, *both)) for both in zip(texts, lists, strict=True)]


def _narrowed(logits: Tensor, decoding: Decoding) -> Tensor:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    logits = TopKLogitsWarper(decoding.top_k)(None, logits) if decoding.top_k else logits
    return TopPLogitsWarper(decoding.top_p)(None, logits) if decoding.top_p < 1 else logits


def _gumbel(batch: PromptBatch, logits: Tensor, rows: np.ndarray, step: int, decoding: Decoding) -> Tensor:
    """Noise whose sum with the logits is largest at a sampled token. All runs on one row get the same."""
    distinct, places = np.unique(rows, return_inverse=True)
    rngs = (batch.lab.random("sampling", decoding.seed, batch.rows[row], step) for row in distinct)
    return logits.new_tensor(np.stack([rng.gumbel(size=logits.shape[1]) for rng in rngs]))[places]


def surprisals(batch: PromptBatch, runs: Sequence[Sequence[Generation]]) -> list[list[np.ndarray]]:
    """For each run and row: minus the log-probability of each of its tokens, under the unedited model."""
    lengths = np.array([[len(text.tokens) for text in texts] for texts in runs])
    given = np.zeros((*lengths.shape, max(1, lengths.max())), int)
    given[np.arange(given.shape[2]) < lengths[..., None]] = [t for texts in runs for text in texts for t in text.tokens]
    found = np.zeros(given.shape)

    def choose(logits: Tensor, runs: np.ndarray, rows: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        tokens = given[runs, rows, step]
        found[runs, rows, step] = (logits.logsumexp(-1) - logits[np.arange(len(tokens)), tokens]).cpu().numpy()
        return tokens, lengths[runs, rows] > step + 1

    _decode(batch, [[]] * len(runs), given.shape[2], choose)
    return [[found[run, row, : len(text.tokens)] for row, text in enumerate(texts)] for run, texts in enumerate(runs)]
