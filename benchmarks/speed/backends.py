"""python -m benchmarks.speed.backends: each back end beside Hugging Face hooks that are batched by hand."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
import transformers
import typer

import hypotest as ht
from benchmarks.speed.jobs import MODEL, prompts
from hypotest.testing.tiny import word_tokenizer

TOLERANCE = 1e-3
BATCH_TOKENS = {"cpu": 1536, "cuda": 32768}  # the fastest for the hooks


@torch.no_grad()
def by_hand(model: Any, lab: ht.Lab, heads: list[ht.Site]) -> np.ndarray:
    """Denoising each head, several to a batch, with only the last position unembedded."""
    rows, width = lab.prompts.encoded, lab.architecture.head_width
    clean, corrupt = (
        torch.tensor([row.prompts[on] for row in rows], device=model.device) for on in ("clean", "corrupt")
    )
    answers = torch.tensor([row.answers[0] + row.foils[0] for row in rows], device=model.device)
    projections, cache, values = [block.attn.c_proj for block in model.transformer.h], {}, []
    hooks = [module.register_forward_pre_hook(cache.__setitem__) for module in projections]
    model(clean, use_cache=False, logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    size = max(1, BATCH_TOKENS[model.device.type] // clean.numel())
    for start in range(0, len(heads), size):
        some, hooks = heads[start : start + size], []
        for run, head in enumerate(some):

            def patch(module: Any, inputs: Any, run: int = run, head: ht.Site = head) -> None:
                part = slice(-1 if head.at else 0, None), slice(head.head * width, (head.head + 1) * width)
                inputs[0][run * len(rows) : (run + 1) * len(rows), *part] = cache[module][0][:, *part]

            hooks.append(projections[head.layer].register_forward_pre_hook(patch))
        logits = model(corrupt.repeat(len(some), 1), use_cache=False, logits_to_keep=1).logits[:, 0]
        scores = logits.gather(1, answers.repeat(len(some), 1))
        values.append((scores[:, 0] - scores[:, 1]).view(len(some), -1))
        for hook in hooks:
            hook.remove()
    return torch.cat(values).cpu().numpy()


def by_lab(lab: ht.Lab, heads: list[ht.Site]) -> np.ndarray:
    lab.engine.forget()
    return lab.run_many([ht.Patch(head, "clean") for head in heads], on="corrupt")


def timed(work: Callable[..., np.ndarray], *arguments: Any) -> tuple[float, np.ndarray]:
    work(*arguments[:-1], arguments[-1][-1:])
    start = time.perf_counter()
    values = work(*arguments)
    return time.perf_counter() - start, values


def random_inputs(count: int) -> tuple[Any, Any, ht.Task]:
    """GPT-2's shape with random weights, and prompts of 15 tokens that differ at the eleventh."""
    torch.manual_seed(0)
    words, rng, rows = [f"w{index}" for index in range(1000)], np.random.default_rng(0), []
    for *clean, other, answer, foil in (rng.choice(words, 17, replace=False) for _ in range(count)):
        corrupt = [*clean[:9], other, *clean[10:]]
        rows.append({"clean": " ".join(clean), "corrupt": " ".join(corrupt), "answer": answer, "foil": foil})
    return transformers.GPT2LMHeadModel(transformers.GPT2Config()), word_tokenizer(words), ht.Task(rows)


def main(
    count: Annotated[int, typer.Option("--prompts")] = 16,
    device: str = "cpu",
    random: Annotated[bool, typer.Option(help="Random weights and prompts, which need no download.")] = False,
) -> None:
    if random:
        model, tokenizer, task = random_inputs(count)
    else:
        model, tokenizer, task = transformers.AutoModelForCausalLM.from_pretrained(MODEL), None, prompts(count, "s2", 0)
    model = model.to(device).eval()
    labs = [ht.Lab(model, task, tokenizer=tokenizer, backend=backend) for backend in ("trace", "packed")]
    heads = labs[0].architecture.all_heads
    print("| Work | Hooks, s | trace, s | Ratio | packed, s | Ratio | Differ by |\n" + "|---" * 7 + "|")
    rows = {
        "144 heads": heads(),
        "144 heads at END": heads("END"),
        "The first layer's heads, 4 times": 4 * heads()[:12],
    }
    for title, sites in rows.items():
        (hooks, expected), ours = timed(by_hand, model, labs[0], sites), [timed(by_lab, lab, sites) for lab in labs]
        apart = max(np.abs(values - expected).max() for _, values in ours)
        times = " | ".join(f"{seconds:.2f} | **{hooks / seconds:.1f}x**" for seconds, _ in ours)
        print(f"| {title} | {hooks:.2f} | {times} | {apart:.0e} |", flush=True)
        if not apart <= TOLERANCE:
            raise SystemExit(f"The values differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    typer.run(main)
