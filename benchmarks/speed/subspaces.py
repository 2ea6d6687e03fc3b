"""python -m benchmarks.speed.subspaces: a subspace and its 32 control fits, beside TransformerLens's `fit_das`."""

import time
from typing import Annotated

import numpy as np
import torch
import typer
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.interchange import fit_das

import hypotest as ht
from benchmarks.speed.jobs import MODEL
from hypotest.runner.collect import examples, hypotheses_in

ROWS, HELD_OUT, BATCH, CONTROLS, TOLERANCE = 128, 256, 16, 32, 0.05


def by_peer(lab: ht.Lab, site: ht.Site, subspace: ht.Subspace, rate: float) -> tuple[float, torch.Tensor]:
    """One fit, on the same rows, in as many steps of the same size. It has no way to fit several at once."""
    model = TransformerBridge.boot_transformers(MODEL, device="cpu").eval()
    rows = [lab.prompts.encoded[row] for row in lab.rows]
    clean, corrupt = (torch.tensor([row.prompts[on] for row in rows]) for on in ("clean", "corrupt"))
    foils, ends = torch.tensor([row.foils[0][0] for row in rows]), torch.full((len(rows),), clean.shape[1] - 1)
    hook = f"blocks.{site.layer}.{'hook_in' if site.kind == 'resid' else 'mlp.hook_post'}"
    start = time.perf_counter()
    fitted = fit_das(
        *(model, hook, clean, corrupt, foils, lambda ids: model(ids)[:, -1]),
        rank=subspace.rank,
        base_positions=ends,
        source_positions=ends,
        epochs=subspace.steps * BATCH // len(rows),
        batch_size=BATCH,
        lr=rate,
    )
    return time.perf_counter() - start, fitted.basis.detach().T


def main(
    site: str = "resid9@END",
    rank: int = 1,
    rate: Annotated[float, typer.Option(help="The peer's learning rate.")] = 0.01,
) -> None:
    task = hypotheses_in(examples()["ioi_position"])["position_after_block_8"].task
    lab, subspace = ht.Lab(MODEL, task.take(ROWS + HELD_OUT), device="cpu"), ht.Subspace(rank)
    rows, held_out = lab.select(range(ROWS)), lab.select(range(ROWS, len(lab)))
    right = held_out.run() > 0
    start = time.perf_counter()
    bases = subspace.fit(rows, site, [None, *(subspace.arbitrary_targets(rows, n) for n in range(CONTROLS))])
    ours, (theirs, basis) = time.perf_counter() - start, by_peer(rows, ht.Site.parse(site), subspace, rate)
    accuracies = [np.mean(held_out.run(ht.Patch(site, basis=each))[right] < 0) for each in (bases[0], basis)]
    print("| Site | Peer's one fit, s | Our 33 fits, s | Ratio for each fit | Accuracy, ours / peer's |")
    print("|---" * 5 + "|")
    shown = " / ".join(f"{accuracy:.2f}" for accuracy in accuracies)
    print(f"| `{site}` | {theirs:.1f} | {ours:.1f} | **{len(bases) * theirs / ours:.0f}x** | {shown} |")
    if accuracies[0] < accuracies[1] - TOLERANCE:
        raise SystemExit(f"The peer's fit is more accurate by over {TOLERANCE}.")


if __name__ == "__main__":
    typer.run(main)
