"""Fits one transcoder with SAELens's trainer, as its BatchTopK SAE with another target. This imports SAELens."""

import torch
from sae_lens.saes.batchtopk_sae import BatchTopKTrainingSAE, BatchTopKTrainingSAEConfig
from sae_lens.saes.sae import TrainStepInput, TrainStepOutput
from torch import Tensor

from hypotest.analysis.sae.recipe import Recipe, moments, run_trainer
from hypotest.analysis.sae.transcoders import Transcoder

SAMPLE = 4096  # tokens from which the threshold is set


class _Training(BatchTopKTrainingSAE):
    """A batch is [tokens, 2, width]: the MLP's inputs and its outputs."""

    def __init__(self, recipe: Recipe, width: int, skip: bool) -> None:
        super().__init__(BatchTopKTrainingSAEConfig(width, recipe.features, k=recipe.level, apply_b_dec_to_input=False))
        self.W_skip = torch.nn.Parameter(torch.zeros_like(self.b_dec).diag()) if skip else None

    def training_forward_pass(self, step_input: TrainStepInput) -> TrainStepOutput:
        inputs, outputs = step_input.sae_in.unbind(1)
        activations, before = self.encode_with_hidden_pre(inputs)
        predicted = self.decode(activations)
        if self.W_skip is not None:
            predicted = predicted + inputs @ self.W_skip.T
        loss = (predicted - outputs).square().sum(-1).mean()
        return TrainStepOutput(inputs, predicted, activations, before, loss, {"mse_loss": loss})


def fit_transcoder(recipe: Recipe, inputs: Tensor, outputs: Tensor, skip: bool) -> Transcoder:
    """A JumpReLU transcoder with unit decoder rows, whose one threshold leaves `recipe.level` features a token."""
    (in_mean, in_spread), (out_mean, out_spread) = moments(inputs), moments(outputs)

    def batch(rows: Tensor) -> Tensor:
        return torch.stack([(inputs[rows] - in_mean) / in_spread, (outputs[rows] - out_mean) / out_spread], 1)

    made = run_trainer(recipe, lambda: _Training(recipe, inputs.shape[1], skip), batch, inputs).requires_grad_(False)
    norms = made.W_dec.norm(dim=-1)
    encoder = made.W_enc.T * (norms * out_spread / in_spread)[:, None]
    bias = made.b_enc * norms * out_spread - encoder @ in_mean
    sample = inputs[torch.randperm(len(inputs), generator=torch.Generator().manual_seed(recipe.seed))[:SAMPLE]]
    before = torch.addmm(bias, sample, encoder.T).flatten()
    threshold = before.topk(round(recipe.level * len(sample))).values[-1].clamp(min=0).expand(recipe.features)
    matrix = made.W_skip * out_spread / in_spread if skip else None
    offset = made.b_dec * out_spread + out_mean - (0 if matrix is None else matrix @ in_mean)
    return Transcoder(encoder, bias, (made.W_dec / norms[:, None])[:, None], offset, skip=matrix, threshold=threshold)
