"""The oracle: each edit as hooks on a full Hugging Face forward pass, one prompt at a time, without the engine."""

import copy
from collections import defaultdict

import torch

import hypotest as ht

MODULES = {  # blocks, final norm, attention norm, attention output, MLP norm
    "gpt2": ("transformer.h", "transformer.ln_f", "ln_1", "attn.c_proj", "ln_2"),
    "gpt_neox": ("gpt_neox.layers", "gpt_neox.final_layer_norm", "input_layernorm", "attention.dense", None),
    "llama": ("model.layers", "model.norm", "input_layernorm", "self_attn.o_proj", None),
}


def ungrouped(model):
    """The same function in double precision, with keys and values of its own for each head."""
    model, config = copy.deepcopy(model).double().requires_grad_(False), model.config
    for block in model.model.layers if config.model_type == "llama" else ():
        attention = block.self_attn
        for linear in (attention.k_proj, attention.v_proj):
            grouped = linear.weight.data.unflatten(0, (-1, attention.head_dim))
            linear.weight.data = grouped.repeat_interleave(attention.num_key_value_groups, 0).flatten(0, 1)
        attention.num_key_value_groups = 1
    return model


class Plain:
    """Keys: ("resid", l), ("z", l), ("attention", l), ("mlp", l), ("mlp in", l), (port, l, head), ("logits",)."""

    def __init__(self, model, tokenizer, task):
        self.model, self.tokenizer, self.rows = ungrouped(model), tokenizer, task.rows
        self.family, self.heads = model.config.model_type, model.config.num_attention_heads
        self.layers = model.config.num_hidden_layers

    def ids(self, text):
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def prompt(self, row, on):
        return [self.tokenizer.bos_token_id, *self.ids(row[on])]

    def where(self, row, at):
        clean, corrupt = self.prompt(row, "clean"), self.prompt(row, "corrupt")
        if at is None:
            return list(range(len(clean)))
        if at == "DIFF":
            return [index for index in range(len(clean)) if clean[index] != corrupt[index]]
        name, _, offset = at.partition("+")
        return [(len(clean) - 1 if name == "END" else row[f"@{name}"] + 1) + int(offset or 0)]

    def forward(self, ids, hooks=None):
        """The logits [tokens, vocabulary], and each key's value after its hooks."""
        seen, handles, hooks = {}, [], hooks or {}
        blocks, final, first_norm, projection, second_norm = MODULES[self.family]

        def visit(key, value):
            value = value.clone()
            for hook in hooks.get(key, ()):
                hook(value[0], seen)
            seen[key] = value[0]
            return value

        def before(module, key):
            handles.append(module.register_forward_pre_hook(lambda _, args: (visit(key, args[0]), *args[1:])))

        def after(module, key):
            handles.append(module.register_forward_hook(lambda _, args, output: visit(key, output)))

        def feed(linear, norm, layer, ports, view):
            def hook(_, args, output):
                for number, port in enumerate(ports):
                    for head in range(self.heads):
                        if (port, layer, head) in hooks:
                            fed = linear.forward(norm.forward(visit((port, layer, head), seen["resid", layer][None])))
                            view(output)[:, number, head] = view(fed)[:, number, head]

            handles.append(linear.register_forward_hook(hook))

        for layer, block in enumerate(self.model.get_submodule(blocks)):
            norm = block.get_submodule(first_norm)
            before(block, ("resid", layer))
            before(block.get_submodule(projection), ("z", layer))
            after(block.get_submodule(projection), ("attention", layer))
            before(block.get_submodule(second_norm or "post_attention_layernorm"), ("mlp in", layer))
            after(block.mlp, ("mlp", layer))
            if self.family == "gpt2":
                feed(block.attn.c_attn, norm, layer, "qkv", lambda x: x[0].unflatten(1, (3, self.heads, -1)))
            elif self.family == "gpt_neox":
                view = lambda x: x[0].unflatten(1, (self.heads, 3, -1)).transpose(1, 2)  # noqa: E731
                feed(block.attention.query_key_value, norm, layer, "qkv", view)
            for port in "qkv" if self.family == "llama" else ():
                linear = getattr(block.self_attn, f"{port}_proj")
                feed(linear, norm, layer, port, lambda x: x[0].unflatten(1, (1, self.heads, -1)))
        before(self.model.get_submodule(final), ("resid", self.layers))
        before(self.model.get_submodule(final), ("logits",))
        logits = self.model(torch.tensor([ids]), use_cache=False).logits[0]
        for handle in handles:
            handle.remove()
        return logits, seen

    def slot(self, site):
        """A site's key, and its part of that key's width."""
        if site.kind == "head":
            width = self.model.config.hidden_size // self.heads
            return ("z", site.layer), slice(site.head * width, (site.head + 1) * width)
        return ("resid" if site.kind == "input" else site.kind, site.layer), slice(None)

    def heads_of(self, sites):
        whole = [ht.Site("head", s.layer, h, s.at) for s in sites if s.kind == "attention" for h in range(self.heads)]
        return [site for site in sites if site.kind != "attention"] + whole

    def source(self, row, name):
        if name == "mean":
            alike = [r for r in self.rows if all(self.where(r, at) == self.where(row, at) for at in ("A", "B", "END"))]
            runs = [self.source(other, "corrupt") for other in alike]
            return {key: torch.stack([run[key] for run in runs]).mean(0) for key in runs[0]}
        seen = self.forward(self.prompt(row, "clean" if name == "zero" else name))[1]
        return {key: value * (name != "zero") for key, value in seen.items()}

    def copy(self, hooks, row, sites, values):
        for site in self.heads_of(sites):
            key, part = self.slot(site)
            where = self.where(row, site.at)
            hooks[key].append(lambda x, _, k=key, w=where, p=part: x.__setitem__((w, p), values[k][w, p]))

    def everything(self, mlps):
        return [ht.Site(kind, layer) for layer in range(self.layers) for kind in ["attention", "mlp"][: 1 + mlps]]

    def inputs(self, row, receiver, into):
        """Each key at which a receiver reads, the key of the stream there, and the tokens that it reads."""
        if receiver.kind == "head":
            for port in into:
                where = self.where(row, receiver.at if port == "q" else None)
                yield (port, receiver.layer, receiver.head), ("resid", receiver.layer), where
        else:
            key = {"mlp": ("mlp in", receiver.layer), "logits": ("logits",)}[receiver.kind]
            yield key, key, self.where(row, receiver.at)

    def isolate(self, hooks, row, edit):
        source = self.source(row, edit.source)
        masks = defaultdict(lambda: torch.ones_like(source["resid", 0], dtype=torch.bool))
        for site in self.heads_of(edit.circuit.sites()):
            key, part = self.slot(site)
            masks[key][self.where(row, site.at), part] = False
        for key in {self.slot(site)[0] for site in self.heads_of(self.everything(not edit.keep_mlps))}:
            hooks[key].append(lambda x, _, k=key: x.copy_(source[k].where(masks[k], x)))

    def path(self, hooks, row, edit, on):
        carrier = defaultdict(list)
        self.copy(carrier, row, self.everything(not edit.through_mlps), self.source(row, on))
        self.copy(carrier, row, edit.senders, self.source(row, edit.source))
        carried = self.forward(self.prompt(row, on), carrier)[1]
        for receiver in self.heads_of(edit.receivers):
            for key, stream, where in self.inputs(row, receiver, edit.into):
                hooks[key].append(lambda x, _, w=where, s=stream: x.__setitem__(w, carried[s][w]))

    def output(self, seen, site):
        """What a component adds to the stream, without its layer's bias."""
        key, part = self.slot(site)
        if site.kind != "head":
            return seen[key]
        blocks, _, _, projection, _ = MODULES[self.family]
        linear, alone = self.model.get_submodule(f"{blocks}.{site.layer}.{projection}"), torch.zeros_like(seen[key])
        alone[:, part] = seen[key][:, part]
        return linear.forward(alone) - linear.forward(0 * alone)

    def edges(self, hooks, row, edit):
        """Each input is the stream, with every earlier component's output swapped but for those on its edges."""
        source, kept = self.source(row, edit.source), defaultdict(set)
        for edge in edit.circuit.edges:
            (sender,), (receiver,) = edit.circuit[edge.sender].sites, edit.circuit[edge.receiver].sites
            for key, _, where in self.inputs(row, receiver, edge.into):
                kept[key, sender.component] |= set(where) & set(self.where(row, sender.at))
        components = [ht.Site("input"), *self.heads_of(self.everything(True))]

        def swap(key, layer):
            def hook(stream, seen):
                for sender in components:
                    beside = self.family == "gpt_neox" and sender.kind == "head" and sender.layer == layer
                    if self.slot(sender)[0] in seen and not beside:
                        change = self.output(source, sender) - self.output(seen, sender)
                        change[sorted(kept[key, sender])] = 0
                        stream += change

            return hook

        for receiver in [*components[1:], ht.Site("logits", self.layers)]:
            for key, _, _ in self.inputs(row, receiver, "qkv"):
                hooks[key].append(swap(key, receiver.layer))

    def hooks(self, row, edits, on):
        hooks = defaultdict(list)
        for edit in sorted(edits, key=lambda edit: {ht.Isolate: 0, ht.PatchPath: 1}.get(type(edit), 2)):
            if isinstance(edit, ht.Isolate):
                (self.isolate if edit.level == "nodes" else self.edges)(hooks, row, edit)
            elif isinstance(edit, ht.PatchPath):
                self.path(hooks, row, edit, on)
            elif isinstance(edit, ht.Patch):
                self.copy(hooks, row, edit.sites, self.source(row, edit.source))
            else:
                function = edit.function if isinstance(edit, ht.Apply) else lambda x, e=edit: x + e.vector
                (key, part), where = self.slot(edit.site), self.where(row, edit.site.at)
                hooks[key].append(lambda x, _, f=function, w=where, p=part: x.__setitem__((w, p), f(x[w, p])))
        return hooks

    def run(self, edits=(), on="clean"):
        """The logit difference for each row. Answers are one token."""
        values = []
        for row in self.rows:
            logits = self.forward(self.prompt(row, on), self.hooks(row, edits, on))[0][-1]
            values.append(logits[self.ids(row["answer"])[0]] - logits[self.ids(row["foil"])[0]])
        return torch.stack(values)

    def log_probability(self, row, answer, on="clean", edits=()):
        prompt, tokens = self.prompt(row, on), self.ids(answer)
        logits = self.forward(prompt + tokens[:-1], self.hooks(row, edits, on))[0][len(prompt) - 1 :]
        return float(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())
