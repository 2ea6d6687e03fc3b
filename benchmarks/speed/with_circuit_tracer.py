"""circuit-tracer's side of `feature_graphs`. It runs in an environment of its own, and imports nothing from here."""

import json
import sys
import time
from pathlib import Path

import torch
from circuit_tracer import ReplacementModel, attribute
from circuit_tracer.graph import compute_graph_scores, prune_graph
from circuit_tracer.transcoder.single_layer_transcoder import load_transcoder_set
from safetensors.torch import save_file


def main(folder: Path) -> None:
    job, cpu = json.loads((folder / "job.json").read_text()), torch.device("cpu")
    paths = {layer: str(folder / f"layer_{layer}.safetensors") for layer in range(job["layers"])}
    hooks = {"feature_input_hook": "mlp.hook_in", "feature_output_hook": "hook_mlp_out"}
    transcoders = load_transcoder_set(paths, "random", device=cpu, lazy_encoder=False, lazy_decoder=False, **hooks)
    model = ReplacementModel.from_pretrained_and_transcoders("gpt2", transcoders, device=cpu)
    attribute(job["warm_up"], model, batch_size=8, max_feature_nodes=8)
    times = []
    for size in job["batch_sizes"]:
        options = {"max_feature_nodes": job["max_features"], "update_interval": job["round"] // size}
        start = time.perf_counter()
        graph = attribute(job["prompt"], model, batch_size=size, **options)
        times.append(time.perf_counter() - start)
    nodes, edges, _ = prune_graph(graph)
    results = {"weights": graph.adjacency_matrix, "features": graph.active_features[graph.selected_features]}
    results |= {"nodes": nodes, "edges": edges, "scores": torch.tensor(compute_graph_scores(graph))}
    results["seconds"] = torch.tensor(times)
    save_file({name: tensor.contiguous() for name, tensor in results.items()}, folder / "graph.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
