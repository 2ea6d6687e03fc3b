"""Each job through TransformerLens: its own function where it has one, and otherwise hooks on batched prompts."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

from benchmarks.speed.timing import Job, Work, serve

Hook = tuple[str, Callable[..., Tensor]]


def copying(name: str, cache: Any, *index: Any) -> Hook:
    def hook(values: Tensor, hook: Any) -> Tensor:
        values[:, *index] = cache[name][:, *index]
        return values

    return name, hook


def z(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_z"


class Lens:
    def __init__(self, job: Job, model: Any) -> None:
        self.job, self.model = job, model
        self.clean, self.corrupt, self.answers = (torch.tensor(job[name]) for name in ("clean", "corrupt", "answers"))
        self.layers, self.all_heads = range(model.cfg.n_layers), range(model.cfg.n_heads)

    def score(self, logits: Tensor) -> Tensor:
        return -logits[:, -1].gather(1, self.answers).diff()[:, 0]

    def run(self, ids: Tensor, hooks: list[Hook]) -> Tensor:
        return self.score(self.model.run_with_hooks(ids, fwd_hooks=hooks))

    def cache(self, ids: Tensor, names: list[str]) -> Any:
        stop = 1 + max(int(name.split(".")[1]) for name in names)
        return self.model.run_with_cache(ids, names_filter=names, stop_at_layer=stop)[1]

    def _swept(self, sweep: Callable[..., Tensor], names: list[str]) -> Tensor:
        """The library's sweeps keep one number for each run, so the metric keeps the prompts' own."""
        scores = []

        def metric(logits: Tensor) -> Tensor:
            scores.append(self.score(logits))
            return scores[-1].mean()

        sweep(self.model, self.corrupt, self.cache(self.clean, names), metric)
        return torch.stack(scores)

    def heads(self) -> Tensor:
        names = list(map(z, self.layers))
        if self.job["at"] is None:
            return self._swept(patching.get_act_patch_attn_head_out_all_pos, names)
        clean = self.cache(self.clean, names)
        return torch.stack([self.run(self.corrupt, [copying(n, clean, -1, h)]) for n in names for h in self.all_heads])

    def stream(self) -> Tensor:
        return self._swept(patching.get_act_patch_resid_pre, [f"blocks.{i}.hook_resid_pre" for i in self.layers])

    def paths(self) -> Tensor:
        """Two passes for each sender: one with the heads frozen, which gives the queries, and one that reads them."""
        receivers = [(f"blocks.{layer}.attn.hook_q", head) for layer, head in self.job["receivers"]]
        names = list(map(z, range(max(self.job["receivers"])[0])))
        clean, corrupt, scores = self.cache(self.clean, names), self.cache(self.corrupt, names), []
        for name in names:
            for head in self.all_heads:
                frozen = [*(copying(other, clean) for other in names), copying(name, corrupt, -1, head)]
                with self.model.hooks(fwd_hooks=frozen):
                    queries = self.cache(self.clean, [port for port, _ in receivers])
                scores.append(self.run(self.clean, [copying(port, queries, -1, h) for port, h in receivers]))
        return torch.stack(scores)

    def isolate(self) -> Tensor:
        corrupt, scores = self.cache(self.corrupt, list(map(z, self.layers))), []
        for sites in self.job["circuits"]:
            ablated = torch.ones(len(self.layers), self.clean.shape[1], len(self.all_heads), dtype=torch.bool)
            for layer, head, at in sites:
                ablated[layer, self.job["positions"][at], head] = False
            scores.append(self.run(self.clean, [copying(z(i), corrupt, ablated[i]) for i in self.layers]))
        return torch.stack(scores)

    def at_end(self, name: str, function: Callable[[Tensor], Tensor]) -> Hook:
        def hook(values: Tensor, hook: Any) -> Tensor:
            values[:, -1] = function(values[:, -1])
            return values

        return name, hook

    def steer(self) -> Tensor:
        name = f"blocks.{self.job['layer']}.hook_resid_pre"
        added = [dose * vector for vector in torch.tensor(self.job["vectors"]) for dose in self.job["doses"]]
        return torch.stack([self.run(self.clean, [self.at_end(name, vector.add)]) for vector in added])

    @torch.enable_grad()
    def attribution(self) -> dict[str, float]:
        """The library takes one metric for all prompts, so each pair is a call. It loops over them in any case."""
        totals: dict[str, float] = defaultdict(float)
        for clean, corrupt, answers in zip(self.clean[:, None], self.corrupt[:, None], self.answers, strict=True):

            def metric(logits: Tensor, answers: Tensor = answers) -> Tensor:
                return -logits[0, -1, answers].diff()[0]

            found = attribution_patch(self.model, clean, corrupt, metric, EdgeAttributionConfig("edge"))
            for (sender, receiver), score in found.edge_scores.items():
                totals[f"{_name(sender)}->{_name(receiver)}"] += score / len(self.clean)
        return totals


def _name(node: Any) -> str:
    head = f"a{node.layer}.h{node.head}"
    names = {"embed": "input", "attn_head_out": head, "logits": "logits"}
    return f"m{node.layer}" if "mlp" in node.kind else names.get(node.kind, f"{head}<{node.kind[0]}>")


def loaded(job: Job, bridge: Any = TransformerBridge) -> Lens:
    torch.set_grad_enabled(False)
    model = bridge.boot_transformers(job["model"], device="cuda" if torch.cuda.is_available() else "cpu")
    model.enable_compatibility_mode(disable_warnings=True)
    torch.set_default_device(model.cfg.device)
    lens = Lens(job, model.eval())
    model(lens.clean[:1])
    return lens


def prepare(job: Job) -> Work:
    return getattr(loaded(job), job["work"])


if __name__ == "__main__":
    serve(prepare)
