"""Each job through hypotest's public API. The time includes tokenizing, and the clean and corrupt runs."""

from collections.abc import Callable

import networkx as nx
import numpy as np

import hypotest as ht
from benchmarks.speed.timing import Job, Work, serve


def heads(lab: ht.Lab, job: Job) -> np.ndarray:
    return lab.run_many([ht.Patch(head, "clean") for head in lab.architecture.all_heads(job["at"])], on="corrupt")


def stream(lab: ht.Lab, job: Job) -> np.ndarray:
    places = ["BOS", *range(job["positions"]["END"])]
    sites = [f"resid{layer}@{at}" for layer in range(lab.architecture.layers) for at in places]
    return lab.run_many([ht.Patch(site, "clean") for site in sites], on="corrupt")


def paths(lab: ht.Lab, job: Job) -> np.ndarray:
    receivers = [f"a{layer}.h{head}@END" for layer, head in job["receivers"]]
    senders = [head for head in lab.architecture.all_heads("END") if head.layer < max(job["receivers"])[0]]
    return lab.run_many([ht.PatchPath(sender, receivers, "q") for sender in senders])


def isolate(lab: ht.Lab, job: Job) -> np.ndarray:
    return lab.run_many([ht.Isolate([ht.Site("head", *site) for site in sites]) for sites in job["circuits"]])


def steer(lab: ht.Lab, job: Job) -> np.ndarray:
    site, vectors = f"resid{job['layer']}@END", np.array(job["vectors"])
    return lab.run_many([ht.Add(site, dose * vector) for vector in vectors for dose in job["doses"]])


def clamp(lab: ht.Lab, job: Job) -> np.ndarray:
    attached = ht.sae.attach(lab, job["sae"], f"resid{job['layer']}@END", centre=True)
    return lab.run_many([attached.clamp(feature, 10.0) for feature in job["features"]])


def edges(lab: ht.Lab, job: Job) -> np.ndarray:
    graph = nx.MultiDiGraph(mlps="ablated")
    for name in job["edges"]:
        sender, receiver = name.split("->")
        receiver, _, port = receiver.rstrip(">").partition("<")
        graph.add_edge(sender, receiver, into=port or "qkv")
    return lab.run(ht.Isolate(graph, level="edges"))


def attribution(lab: ht.Lab, job: Job) -> dict[str, float]:
    readout = ht.instruments.attribute_edges(lab, verify=0)
    values = readout.values * np.mean(lab.gaps())
    return dict(zip((name.replace(" ", "") for name in readout.names.tolist()), values.tolist(), strict=True))


def prepare(job: Job) -> Work:
    warm = ht.Lab(job["model"], ht.Task([{"clean": "One two", "corrupt": "One one", "answer": "a", "foil": "b"}]))
    warm.run(ht.Patch("a0.h0"))
    if "sae" in job:
        job["sae"] = ht.sae.load(job["sae"])
    work: Callable[[ht.Lab, Job], object] = globals()[job["work"]]
    return lambda: work(ht.Lab(job["model"], ht.Task(job["rows"])), job)


if __name__ == "__main__":
    serve(prepare)
