"""python -m benchmarks.speed.feature_graphs PYTHON: an attribution graph on GPT-2, beside circuit-tracer's.

PYTHON is the interpreter of an environment that has circuit-tracer. Both sides have their weights loaded and have
built a small graph before they are timed. The peer's time is that of its fastest batch size.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated

import torch
import typer
from safetensors.torch import load_file, save_file

import hypotest as ht
from benchmarks.speed.jobs import MODEL
from hypotest.analysis.attribution_graphs.building import ROUND

PROMPT, WARM_UP = "The war lasted from the year 1732 to the year 17", "Once upon"
SIZE, TOLERANCE = 4096, 1e-3


def write_transcoders(lab: ht.Lab, folder: Path, active: int, skip: bool) -> None:
    """Random ones in circuit-tracer's format, with biases that leave `active` features a token on the prompt."""
    generator, width = torch.Generator().manual_seed(0), lab.architecture.width
    for layer in range(lab.architecture.layers):
        encoder, decoder = torch.randn(2, SIZE, width, generator=generator) / width**0.5
        stream, norm = lab.read(f"resid{layer}.mid")[0, 1:], lab.weights(f"m{layer}").norm
        values = (norm.centred(stream) / norm.scale(stream) * norm.gain + norm.bias) @ encoder.T
        cut = values.flatten().topk(active * len(stream) + 1).values[-2:].mean()
        tensors = {"W_enc": encoder.clone(), "W_dec": 40 * decoder, "b_enc": (-cut).repeat(SIZE)}
        tensors["b_dec"] = 0.1 * torch.randn(width, generator=generator)
        if skip:
            tensors["W_skip"] = 0.2 * torch.randn(width, width, generator=generator) / width**0.5
        save_file(tensors, folder / f"layer_{layer}.safetensors")
    (folder / "config.yaml").write_text(
        "model_name: gpt2\nmodel_kind: transcoder_set\n"
        "feature_input_hook: mlp.hook_in\nfeature_output_hook: hook_mlp_out\n"
    )


def main(
    python: Path,
    active: Annotated[int, typer.Option(help="Active features for each token and layer.")] = 12,
    max_features: int = 7500,
    skip: Annotated[bool, typer.Option(help="Skip transcoders.")] = False,
    batch_size: Annotated[list[int] | None, typer.Option(help="The peer's. Default: 16 and 64.")] = None,
) -> None:
    lab, sizes = ht.Lab(MODEL, ht.Task.from_texts([PROMPT]), device="cpu"), batch_size or [16, 64]
    with tempfile.TemporaryDirectory() as name:
        write_transcoders(lab, folder := Path(name), active, skip)
        transcoders = ht.sae.load_transcoders(folder)
        ht.attribution_graph(lab.on_texts([WARM_UP]), transcoders, max_features=8)
        start = time.perf_counter()
        graph = ht.attribution_graph(lab.on_texts([PROMPT]), transcoders, max_features=max_features)
        ours = time.perf_counter() - start
        job = {"prompt": PROMPT, "warm_up": WARM_UP, "max_features": max_features, "batch_sizes": sizes}
        (folder / "job.json").write_text(json.dumps(job | {"layers": lab.architecture.layers, "round": ROUND[False]}))
        subprocess.run([python, Path(__file__).with_name("with_circuit_tracer.py"), folder], check=True)
        peer = load_file(folder / "graph.safetensors")
    features = [[node.layer, node.place, node.number] for node in graph.nodes if node.kind == "feature"]
    if not features or features != peer["features"].tolist():
        raise SystemExit("The two graphs have different features, or none.")
    difference, theirs, pruned = (
        float((graph.weights - peer["weights"]).abs().max()),
        min(peer["seconds"]),
        graph.pruned(),
    )
    print("| Features | Edges | Peer, s | Ours, s | Ratio | Largest difference | Largest weight |")
    print("|---" * 7 + "|")
    print(
        f"| {len(features):,} | {int(graph.weights.count_nonzero()):,} | {theirs:.1f} | {ours:.1f} | "
        f"**{theirs / ours:.1f}x** | {difference:.1e} | {graph.weights.abs().max():.1f} |"
    )
    print("The peer by batch size:", ", ".join(f"{n}: {s:.1f} s" for n, s in zip(sizes, peer["seconds"], strict=True)))
    print(f"Nodes after pruning, ours / peer's: {len(pruned.nodes)} / {int(peer['nodes'].sum())}")
    print(f"Edges after pruning: {int(pruned.weights.count_nonzero())} / {int(peer['edges'].sum())}")
    print(f"Replacement score: {graph.replacement_score:.5f} / {peer['scores'][0]:.5f}")
    print(f"Completeness score: {graph.completeness_score:.5f} / {peer['scores'][1]:.5f}")
    if difference > TOLERANCE:
        raise SystemExit(f"The weights differ by over {TOLERANCE}.")


if __name__ == "__main__":
    typer.run(main)
