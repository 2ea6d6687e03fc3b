"""The rows of the table, and each one's inputs as plain data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import hypotest as ht
from benchmarks.speed.timing import Job
from hypotest.runner.collect import examples, hypotheses_in

MODEL = "openai-community/gpt2"
TEMPLATE = "When {IO} and {S1} went to the {place}, {S2} gave a {object} to"
EDGES = 756


@dataclass(frozen=True)
class Row:
    title: str
    work: str
    target: int
    prompts: int = 16
    corruption: str = "abc"
    at: str | None = None
    peers: tuple[str, ...] = ("transformer_lens",)


ROWS = {
    "heads-s2": Row("144-head sweep, pair differing at S2", "heads", 12, corruption="s2"),
    "heads-names": Row("The same, pair differing from the first name on", "heads", 5),
    "heads-end": Row("The same, at END only", "heads", 30, at="END"),
    "stream": Row("Residual layer by position sweep", "stream", 20, corruption="s2"),
    "paths": Row("Path patching, every head at END into the name movers' queries", "paths", 30),
    "isolate": Row("The 26-head circuit and 32 random controls, isolated", "isolate", 10, 32),
    "steer": Row("Steering at END, 5 doses and 64 controls", "steer", 30),
    "clamp": Row("SAE clamping at END with 32 controls", "clamp", 20, 32, peers=("sae_lens",)),
    "edges": Row(f"One {EDGES}-edge circuit", "edges", 15, 32, peers=("auto_circuit",)),
    "attribution": Row("Attribution for all edges", "attribution", 5, 32, peers=("auto_circuit", "transformer_lens")),
}


def prompts(count: int, corruption: str, seed: int) -> ht.Task:
    """IOI prompts of one template, so that the peers need no padding."""
    task = ht.tasks.ioi(seed=seed, corruption=corruption).take(20 * count + 200)
    return task.select([index for index, row in enumerate(task) if row["template"] == TEMPLATE][:count])


def job_of(row: Row, folder: Path, count: int | None, seed: int) -> Job:
    lab = ht.Lab(MODEL, prompts(count or row.prompts, row.corruption, seed), seed=seed)
    encoded = lab.prompts.encoded
    positions = {name: tokens[0] for name, tokens in encoded[0].places("clean").items() if name in ("IO", "S1", "S2")}
    named = {f"@{name}": index - 1 for name, index in positions.items()}
    job = {
        "model": MODEL,
        "work": row.work,
        "at": row.at,
        "rows": [{column: r[column] for column in ("clean", "corrupt", "answer", "foil")} | named for r in lab.task],
        "positions": positions | {"S1+1": positions["S1"] + 1, "END": encoded[0].length - 1},
        "clean": [e.prompts["clean"] for e in encoded],
        "corrupt": [e.prompts["corrupt"] for e in encoded],
        "answers": [e.answers[0] + e.foils[0] for e in encoded],
    }
    return job | _INPUTS.get(row.work, lambda *_: {})(lab, folder)


def _paths(lab: ht.Lab, folder: Path) -> Job:
    return {"receivers": [(9, 6), (9, 9), (10, 0)]}


def _isolate(lab: ht.Lab, folder: Path) -> Job:
    circuit = hypotheses_in(examples()["ioi"])["ioi_wiring"].circuit.merged()
    controls, rng = ht.matched_controls(circuit, lab.architecture), lab.random("controls")
    circuits = [circuit, *(controls.draw(lab, rng) for _ in range(32))]
    return {"circuits": [[(site.layer, site.head, site.at) for site in c.sites()] for c in circuits]}


def _steer(lab: ht.Lab, folder: Path) -> Job:
    vectors = lab.random("vectors").standard_normal((65, lab.architecture.width))
    return {"layer": 10, "vectors": vectors.tolist(), "doses": [-1, -0.5, 0, 0.5, 1]}


def _clamp(lab: ht.Lab, folder: Path) -> Job:
    """A random SAE of the size of gpt2-small-res-jb. Its weights make no difference to the time."""
    import torch
    from sae_lens import StandardSAE, StandardSAEConfig
    from sae_lens.saes.sae import SAEMetadata

    torch.manual_seed(lab.seed)
    metadata = SAEMetadata(model_name="gpt2", hook_name="blocks.8.hook_resid_pre")
    sae = StandardSAE(StandardSAEConfig(d_in=lab.architecture.width, d_sae=24576, metadata=metadata))
    sae.save_model(folder / "sae")
    return {"layer": 8, "sae": str(folder / "sae"), "features": lab.random("features").choice(24576, 33).tolist()}


def _edges(lab: ht.Lab, folder: Path) -> Job:
    """The edges of largest attribution."""
    readout = ht.instruments.attribute_edges(lab, verify=0)
    return {"edges": np.char.replace(readout.top(EDGES), " ", "").tolist()}


_INPUTS = {"paths": _paths, "isolate": _isolate, "steer": _steer, "clamp": _clamp, "edges": _edges}
