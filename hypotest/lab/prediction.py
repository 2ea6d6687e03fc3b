"""What a metric sees. Each attribute is computed when asked for, so most metrics never unembed the whole vocabulary."""

from functools import cached_property

import torch
from torch import Tensor

from hypotest.backends.chunk import Targets
from hypotest.backends.program import Program
from hypotest.lab.prompt_batch import PromptBatch


class Prediction:
    """The model's output in several runs on the same prompts. `runs` and `prompts` say which of the call's they are."""

    def __init__(self, batch: PromptBatch, values: Tensor, are_logits: bool, runs: Tensor) -> None:
        """`values` [runs, prompts, scored tokens, ...] are the logits, or else the normed final stream."""
        self._batch, self._values, self._are_logits = batch, values, are_logits
        self.runs, self.prompts = runs, batch.part
        self._engine, self._tensor = batch.engine, batch.engine.tensor

    @property
    def rows(self) -> list[dict]:
        """The task's row for each prompt."""
        return [self._batch.prompts.task.rows[row] for row in self._batch.rows]

    @property
    def logits(self) -> Tensor:
        """[runs, prompts, vocabulary] at END."""
        return self._all_logits[:, :, 0]

    def logits_of(self, tokens: Tensor) -> Tensor:
        """The logits at END of some token ids [runs, prompts, n], at a small part of the cost of all."""
        values, tokens = self._values[:, :, 0], self._tensor(tokens)
        if self._are_logits:
            return values.gather(2, tokens)
        parts = self._engine.parts
        return parts.capped(
            (parts.unembedding.weight[tokens] * values[:, :, None]).sum(-1) + parts.unembedding.bias[tokens]
        )

    @cached_property
    def clean_logits(self) -> Tensor:
        """[prompts, vocabulary] at END, in the unedited clean run."""
        return self._batch.remember("clean logits", lambda: unedited_logits(self._batch))

    @cached_property
    def answers(self) -> Tensor:
        """The log-probability of each whole answer [runs, prompts, alternatives], padded with minus infinity."""
        self._batch.prompts.task.require(
            "answer", "the metric", "Or use negative_kl or an ht.Generated, which need none."
        )
        return self._log_probabilities(self._batch.chunk.answers)

    @cached_property
    def foils(self) -> Tensor:
        """Likewise for the foils."""
        return self._log_probabilities(self._batch.chunk.foils)

    @property
    def logit_difference(self) -> Tensor:
        """The answers' mean log-probability minus the foils' [runs, prompts]."""
        chunk = self._batch.chunk
        if self._values.shape[2] > 1 or self._are_logits or not self._batch.prompts.task.has_answer:
            answers, foils = (scores.where(scores != -torch.inf, 0) for scores in (self.answers, self.foils))
            return (answers * self._shares(chunk.answers)).sum(-1) - (foils * self._shares(chunk.foils)).sum(-1)
        # With answers of one token the normaliser cancels, so only their rows of the unembedding are needed.
        streams, parts = self._values[:, :, 0], self._engine.parts
        weights, biases, shares = self._batch.remember("answer rows", self._answer_rows)
        if parts.softcap:
            return (parts.capped(torch.einsum("npw,paw->npa", streams, weights) + biases) * shares).sum(-1)
        direction = self._batch.remember("answer direction", lambda: (shares[..., None] * weights).sum(1))
        return (streams * direction).sum(-1) + (shares * biases).sum(1)

    def _answer_rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each prompt's answers and foils: the unembedding's weights and biases, and each one's signed share."""
        chunk, unembedding = self._batch.chunk, self._engine.parts.unembedding
        ids = torch.cat([self._tensor(targets.ids[..., 0]) for targets in (chunk.answers, chunk.foils)], dim=1)
        shares = torch.cat([self._shares(chunk.answers), -self._shares(chunk.foils)], dim=1)
        return unembedding.weight[ids], unembedding.bias[ids], shares

    def _shares(self, targets: Targets) -> Tensor:
        present = self._tensor(targets.real[..., 0]).float()
        return present / present.sum(-1, keepdim=True)

    @cached_property
    def _all_logits(self) -> Tensor:
        if self._are_logits:
            return self._values
        return self._engine.parts.unembed(self._values.flatten(0, 2)).unflatten(0, self._values.shape[:3])

    @cached_property
    def _all_log_probabilities(self) -> Tensor:
        return self._all_logits.log_softmax(-1)

    def _log_probabilities(self, targets: Targets) -> Tensor:
        ids, predictors, real = map(self._tensor, (targets.ids, targets.predictors, targets.real))
        rows = torch.arange(len(ids), device=ids.device)[:, None, None]
        tokens = self._all_log_probabilities[:, rows, predictors, ids]
        return tokens.where(real, 0).sum(-1).where(real[..., 0], -torch.inf)


@torch.no_grad()
def unedited_logits(batch: PromptBatch) -> Tensor:
    """[prompts, vocabulary] at END, on the clean prompts."""
    batch = batch.beside("clean")
    (output,) = batch.engine.outputs(batch.chunk, [Program(batch.activations("clean"))])
    return Prediction(batch, output.values[:, :, :1], output.are_logits, torch.tensor([0])).logits[0]
