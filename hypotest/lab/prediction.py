"""What a metric sees. Each attribute is computed when asked for, so most metrics never unembed the whole vocabulary."""

from functools import cached_property

import torch
from torch import Tensor

from hypotest.backends.chunk import Targets
from hypotest.backends.program import LOGITS
from hypotest.lab.prompt_batch import PromptBatch


class Prediction:
    """The model's output in several runs on the same prompts."""

    def __init__(self, batch: PromptBatch, streams: Tensor) -> None:
        """`streams` is the normed final stream [runs, prompts, scored tokens, width]."""
        self._frame, self._streams = batch, streams
        self._network, self._tensor = batch.engine.network, batch.engine.tensor

    @property
    def rows(self) -> list[dict]:
        """The task's row for each prompt."""
        return [self._frame.prompts.task.rows[row] for row in self._frame.rows]

    @property
    def logits(self) -> Tensor:
        """[runs, prompts, vocabulary] at END."""
        return self._all_logits[:, :, 0]

    @cached_property
    def clean_logits(self) -> Tensor:
        """[prompts, vocabulary] at END, in the unedited clean run."""
        batch = self._frame
        stream = batch.at_position(batch.activations("clean")[LOGITS], "END")
        return batch.remember("clean logits", lambda: self._network.unembed(self._network.final_norm(stream)))

    @cached_property
    def answers(self) -> Tensor:
        """The log-probability of each whole answer [runs, prompts, alternatives], padded with minus infinity."""
        return self._log_probabilities(self._frame.chunk.answers)

    @cached_property
    def foils(self) -> Tensor:
        """Likewise for the foils."""
        return self._log_probabilities(self._frame.chunk.foils)

    @property
    def logit_difference(self) -> Tensor:
        """The answers' mean log-probability minus the foils' [runs, prompts]."""
        chunk = self._frame.chunk
        if self._streams.shape[2] > 1:
            answers, foils = (scores.where(scores != -torch.inf, 0) for scores in (self.answers, self.foils))
            return (answers * self._shares(chunk.answers)).sum(-1) - (foils * self._shares(chunk.foils)).sum(-1)
        direction, bias = self._frame.remember("answer direction", self._direction)
        return (self._streams[:, :, 0] * direction).sum(-1) + bias

    def _direction(self) -> tuple[Tensor, Tensor]:
        """With answers of one token the normaliser cancels, and the difference is linear in the stream."""
        chunk, unembed = self._frame.chunk, self._network.unembed
        ids = torch.cat([self._tensor(targets.ids[..., 0]) for targets in (chunk.answers, chunk.foils)], dim=1)
        shares = torch.cat([self._shares(chunk.answers), -self._shares(chunk.foils)], dim=1)
        return (shares[..., None] * unembed.weight[ids]).sum(1), (shares * unembed.bias[ids]).sum(1)

    def _shares(self, targets: Targets) -> Tensor:
        present = self._tensor(targets.real[..., 0]).float()
        return present / present.sum(-1, keepdim=True)

    @cached_property
    def _all_logits(self) -> Tensor:
        return self._network.unembed(self._streams.flatten(0, 2)).unflatten(0, self._streams.shape[:3])

    @cached_property
    def _all_log_probabilities(self) -> Tensor:
        return self._all_logits.log_softmax(-1)

    def _log_probabilities(self, targets: Targets) -> Tensor:
        ids, predictors, real = map(self._tensor, (targets.ids, targets.predictors, targets.real))
        rows = torch.arange(len(ids), device=ids.device)[:, None, None]
        tokens = self._all_log_probabilities[:, rows, predictors, ids]
        return tokens.where(real, 0).sum(-1).where(real[..., 0], -torch.inf)
