"""Per-prompt effects from trained models. Each set is a population: its ratio of means is the truth."""

import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hypotest as ht
from hypotest.lab.metrics import hypotest_metrics
from hypotest.tasks.words import EVENTS, MEN, NOUNS, OBJECTS, PLACES, WOMEN

PROMPTS, SCREENING = 1500, 16
MODELS = {
    "gpt2": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m",
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
SUBJECTS = ["book", "key", "letter", "ticket", "doctor", "farmer", "horse", "king", "tower", "train", "window", "road"]


def pronouns(n: int, seed: int) -> ht.Task:
    frames = ["When {name} took the {object} to the {place},", "After {name} left the {object} at the {place},"]
    slots = {"name": WOMEN, "object": OBJECTS, "place": PLACES}
    return ht.Task.from_templates(frames, slots, corrupt={"name": MEN}, answer="she", foil="he", n=n, seed=seed)


def agreement(n: int, seed: int) -> ht.Task:
    def draw(rng: random.Random) -> dict[str, str]:
        subject, place = rng.choice(SUBJECTS), rng.choice([*PLACES, *EVENTS, *NOUNS])
        rest = f"{rng.choice(['near', 'from', 'behind'])} the {place}"
        return {"clean": f"The {subject}s {rest}", "corrupt": f"The {subject} {rest}", "answer": "are", "foil": "is"}

    return ht.Task.from_generator(draw, n, seed)


TASKS: dict[str, Callable[[int, int], ht.Task]] = {
    "ioi": ht.tasks.ioi,
    "induction": lambda n, seed: ht.tasks.induction(n, seed, length=7),
    "pronouns": pronouns,
    "agreement": agreement,
}


def components(lab: ht.Lab, rng: np.random.Generator) -> dict[str, list[ht.Site]]:
    """From strong to idle, ranked on other prompts than those that are measured."""
    effects = ht.instruments.first_order(lab, "END")
    heads, mlps = (sorted((s for s in effects if s.kind == kind), key=effects.get)[::-1] for kind in ("head", "mlp"))
    return {
        "best head": heads[:1],
        "third head": heads[2:3],
        "best five heads": heads[:5],
        "most negative head": heads[-1:],
        "best MLP": mlps[:1],
        "random head": [heads[rng.integers(len(heads))]],
    }


def all_metrics(lab: ht.Lab, *edits: ht.Patch, on: str) -> dict[str, np.ndarray]:
    """Every built-in metric of one run, from one pass."""
    values = {}

    def keep(prediction: ht.Prediction) -> object:
        values.update({metric.name: metric.function(prediction)[0].numpy() for metric in hypotest_metrics()})
        return prediction.logit_difference

    lab.run(*edits, on=on, metric=keep)
    return values


def measure(model: str, task: str, draw: int) -> dict[str, np.ndarray]:
    """By "metric, component, direction": the effects and the gaps [2, prompts]."""
    lab = ht.Lab(MODELS[model], TASKS[task](PROMPTS + SCREENING, 1000 + draw))
    groups = components(lab.select(range(SCREENING)), lab.random(model, task, draw))
    parts = defaultdict(list)
    for chunk in lab.select(sorted(range(SCREENING, len(lab)), key=lambda row: len(lab.tokens(row)))).chunks():
        clean, corrupt = all_metrics(chunk, on="clean"), all_metrics(chunk, on="corrupt")
        for name, sites in groups.items():
            denoised = all_metrics(chunk, ht.Patch(sites, "clean"), on="corrupt")
            noised = all_metrics(chunk, ht.Patch(sites, "corrupt"), on="clean")
            for metric in clean:
                gaps = clean[metric] - corrupt[metric]
                parts[f"{metric}, {name}, denoising"].append([denoised[metric] - corrupt[metric], gaps])
                parts[f"{metric}, {name}, noising"].append([clean[metric] - noised[metric], gaps])
    return {name: np.concatenate(chunks, axis=1).astype(float) for name, chunks in parts.items()}


def measured(model: str, task: str, draw: int, folder: Path) -> dict[str, np.ndarray]:
    """The measurements are kept in `folder`, as they take far longer than the tests on them."""
    if not (path := folder / f"{model}-{task}-{draw}.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, **measure(model, task, draw))
    return dict(np.load(path))
