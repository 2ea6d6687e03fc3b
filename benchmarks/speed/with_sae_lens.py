"""Clamping through SAELens: the SAE is spliced into the model with its error term, and a hook sets the feature."""

import torch
from sae_lens import SAE
from sae_lens.analysis.sae_transformer_bridge import SAETransformerBridge
from torch import Tensor

from benchmarks.speed.timing import Job, Work, serve
from benchmarks.speed.with_transformer_lens import loaded


def prepare(job: Job) -> Work:
    lens = loaded(job, SAETransformerBridge)
    sae = SAE.load_from_disk(job["sae"], device=str(lens.clean.device))
    name = lens.model.get_sae_hook_name(sae)

    def clamped(feature: int) -> Tensor:
        hook = lens.at_end(name, lambda activations: activations.index_fill(1, torch.tensor(feature), 10.0))
        with lens.model.saes([sae], use_error_term=True):
            return lens.run(lens.clean, [hook])

    return lambda: torch.stack([clamped(feature) for feature in job["features"]])


if __name__ == "__main__":
    serve(prepare)
