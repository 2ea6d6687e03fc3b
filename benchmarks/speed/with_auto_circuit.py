"""The jobs on edges through auto-circuit, in its own environment."""

import re
from typing import Any

import torch
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.experiment_utils import load_tl_model
from auto_circuit.prune import run_circuits
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.types import PatchType
from auto_circuit.utils.graph_utils import patchable_model
from torch import Tensor

from benchmarks.speed.timing import Job, Work, serve


def name_of(edge: Any) -> str:
    name = edge.name.replace("Resid Start", "input").replace("Resid End", "logits").replace("MLP ", "m")
    return re.sub(r"\.([QKV])$", r"<\1>", re.sub(r"A(\d+)\.(\d+)", r"a\1.h\2", name)).lower()


def prepare(job: Job) -> Work:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    clean, corrupt, answers = (torch.tensor(job[name], device=device) for name in ("clean", "corrupt", "answers"))
    plain = load_tl_model(job["model"].removeprefix("openai-community/"), device)
    model = patchable_model(plain, factorized=True, slice_output="last_seq", separate_qkv=True, device=device)
    model(clean[:1])
    named = {name_of(edge): edge for edge in model.edges}

    def loader(*prompts: Tensor) -> PromptDataLoader:
        dataset = PromptDataset(*prompts, list(answers[:, :1]), list(answers[:, 1:]))
        return PromptDataLoader(dataset, seq_len=None, diverge_idx=0, batch_size=len(clean))

    def edges() -> Tensor:
        scores = model.circuit_prune_scores([named[name] for name in job["edges"]])
        (outputs,) = run_circuits(
            model, loader(clean, corrupt), [len(job["edges"])], scores, PatchType.TREE_PATCH
        ).values()
        return -torch.cat(list(outputs.values())).gather(1, answers).diff()

    def attribution() -> dict[str, float]:
        """It takes the gradient on the prompts that it calls clean, so for denoising the two change places."""
        scores = mask_gradient_prune_scores(model, loader(corrupt, clean), None, "logit", "avg_diff", mask_val=0.0)
        return {name: -float(edge.prune_score(scores)) for name, edge in named.items()}

    return {"edges": edges, "attribution": attribution}[job["work"]]


if __name__ == "__main__":
    serve(prepare)
