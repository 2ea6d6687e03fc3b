"""python -m benchmarks.speed.scaling: the same work on other sizes, lengths and models, each in its own process."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import torch

import hypotest as ht
from benchmarks.speed.jobs import MODEL, prompts
from benchmarks.speed.timing import peak_gigabytes


class Case(NamedTuple):
    title: str
    count: int
    model: str = MODEL
    ragged: bool = False
    words: int = 0
    memory: float | None = None


CASES = [
    Case("32 prompts", 32),
    Case("1 prompt", 1),
    Case("320 prompts", 320),
    Case("2,000 prompts", 2000),
    Case("320 prompts, `memory=0.25`", 320, memory=0.25),
    Case("320 prompts of ragged lengths", 320, ragged=True),
    Case("32 prompts of 200 tokens", 32, words=185),
    Case("32 prompts, gpt2-medium", 32, "openai-community/gpt2-medium"),
    Case("32 prompts, Pythia-70m", 32, "EleutherAI/pythia-70m"),
]


def measure(case: Case) -> tuple[float, float, float]:
    """Seconds for denoising two heads of each layer at END; for as many plain passes, from one; and peak memory."""
    from transformers import AutoModelForCausalLM

    task = ht.tasks.ioi(case.count, seed=1) if case.ragged else prompts(case.count, "s2", seed=1)
    rows = [{**row, **{c: "Well " * case.words + row[c] for c in ("clean", "corrupt")}} for row in task]
    task = ht.Task([{column: row[column] for column in ("clean", "corrupt", "answer", "foil")} for row in rows])
    lab = ht.Lab(case.model, task, memory=case.memory)
    edits = [ht.Patch(head, "clean") for head in lab.architecture.all_heads("END") if head.head < 2]
    lab.run(edits[0], rows=[0])
    lab.engine.forget()
    start = time.perf_counter()
    lab.run_many(edits, on="corrupt")
    seconds, peak = time.perf_counter() - start, peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))

    model = AutoModelForCausalLM.from_pretrained(case.model, dtype=torch.float32).to(lab.model.device)
    ids = torch.as_tensor(lab.prompts.chunk(tuple(range(min(32, case.count)))).ids("clean"), device=model.device)
    with torch.no_grad():
        model(ids[:1])
        start = time.perf_counter()
        model(ids, logits_to_keep=1).logits.cpu()
    return seconds, (time.perf_counter() - start) * (len(edits) + 1) * case.count / len(ids), peak


if __name__ == "__main__":
    print(
        "| Input | Seconds | Per prompt, against the first row | Against plain passes | Peak GB |\n" + "|---" * 5 + "|"
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        first = None
        for case, (seconds, plain, peak) in zip(CASES, pool.map(measure, CASES), strict=True):
            first = first or seconds / case.count
            relative = seconds / case.count / first
            print(
                f"| {case.title} | {seconds:.2f} | {relative:.2f} | {plain / seconds:.1f}x | {peak:.1f} |", flush=True
            )
