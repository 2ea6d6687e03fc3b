"""The oracle: each edit as hooks on a full Hugging Face forward pass, one prompt at a time, without the engine."""

from collections import defaultdict

import torch

import hypotest as ht
from plain_forward import MODULES, PORTS, Hooked
from plain_tokens import Tokens, moved_pattern

__all__ = ["MODULES", "Plain"]


def modules_of(sites):
    return tuple(sorted({site.path for site in sites if site.kind == "module"}))


class Plain(Hooked):
    """plain_forward.py lists the keys.

    A row may have a "tail", an answer's token ids, which follow its prompt; and "on", the prompt that is being run.
    """

    def __init__(self, model, tokenizer, task):
        super().__init__(model)
        self.tokenizer, self.rows = tokenizer, task.rows
        self._ids, self._runs = {}, {}

    def ids(self, text):
        if text not in self._ids:
            self._ids[text] = self.tokenizer(text, add_special_tokens=False)["input_ids"]
        return list(self._ids[text])

    def prompt(self, row, on):
        return [self.tokenizer.bos_token_id, *self.ids(row[on]), *row.get("tail", ())]

    def where(self, row, at):
        """Indices in the prompt that is being run."""
        return self.tokens(row).where(at, row.get("on", "clean"))

    def tokens(self, row):
        columns = [column for column in row if column.partition(":")[0] in ("clean", "corrupt")]
        prompts = {column: [self.tokenizer.bos_token_id, *self.ids(row[column])] for column in columns}
        return Tokens(row, prompts, len(row.get("tail", ())))

    def projection(self, layer):
        return self.blocks[layer].get_submodule(f"{self.paths.attention}.{self.paths.projection}")

    @property
    def head_width(self):
        linear = self.projection(0)
        return (linear.nx if self.family == "gpt2" else linear.in_features) // self.heads

    def slot(self, site):
        """A site's key, and its part of the axis after that key's tokens."""
        if site.kind == "head":
            return ("z", site.layer), slice(site.head * self.head_width, (site.head + 1) * self.head_width)
        if site.kind in (*PORTS, "pattern"):
            return (PORTS.get(site.kind, "patterns"), site.layer), site.head
        if site.kind == "neuron":
            return ("neurons", site.layer), slice(site.neuron, site.neuron + 1)
        if site.kind in ("module", "logits"):
            return ("module", site.path) if site.kind == "module" else ("logits",), slice(None)
        return ({"input": "resid", "heads": "z"}.get(site.kind, site.kind), site.layer), slice(None)

    def take(self, values, site, where):
        """A site's values [tokens, *shape] among those of its key."""
        taken = values[where, self.slot(site)[1]]
        return taken.unflatten(1, (self.heads, -1)) if site.kind == "heads" else taken

    def shape(self, site):
        """Of a site's value at one token of the first row."""
        values = self.source(self.rows[0], "clean", modules_of([site]))[self.slot(site)[0]]
        return self.take(values, site, [0]).shape[1:]

    def change(self, hooks, row, site, function):
        """Replace the site's values with `function(values)`."""
        (key, part), where = self.slot(site), self.where(row, site.at)

        def hook(values, _):
            new = function(self.take(values, site, where)).to(values)
            values[where, part] = new.flatten(1) if site.kind == "heads" else new

        hooks[key].append(hook)

    def heads_of(self, sites):
        layers = [site for site in sites if site.kind == "attention"]
        whole = [ht.Site("head", site.layer, head, site.at) for site in layers for head in range(self.heads)]
        return [site for site in sites if site.kind != "attention"] + whole

    def source(self, row, name, modules=()):
        """Each key's values under a named source, with the outputs of these modules, at the tokens being run."""
        on, theirs = row.get("on", "clean"), {"mean": "corrupt", "zero": row.get("on", "clean")}.get(name, name)
        if name == "mean":
            alike = [other for other in self.rows if self.tokens(other).shape() == self.tokens(row).shape()]
            runs = [self.unedited(other, "corrupt", modules) for other in alike]
            values = {key: torch.stack([run[key] for run in runs]).mean(0) for key in runs[0]}
        else:
            values = {key: value * (name != "zero") for key, value in self.unedited(row, theirs, modules).items()}
        there, back = self.tokens(row).counterparts(on, theirs), self.tokens(row).counterparts(theirs, on)
        if there == back == list(range(len(there))):
            return values
        return {key: moved_pattern(x, there, back) if key[0] == "patterns" else x[there] for key, x in values.items()}

    def unedited(self, row, on, modules):
        ids = self.prompt(row, on)
        if (run := (*ids, modules)) not in self._runs:
            self._runs[run] = self.forward(ids, {("module", path): [] for path in modules})[1]
        return self._runs[run]

    def copy(self, hooks, row, sites, values):
        for site in self.heads_of(sites):
            key, part = self.slot(site)
            where = self.where(row, site.at)
            hooks[key].append(lambda x, _, k=key, w=where, p=part: x.__setitem__((w, p), values[k][w, p]))

    def patch(self, hooks, row, edit):
        """The source is a name, or one value for every prompt and token."""
        named, span = isinstance(edit.source, str), None
        source = self.source(row, edit.source, modules_of(edit.sites)) if named else None
        if edit.basis is not None:
            basis = torch.atleast_2d(torch.as_tensor(edit.basis)).cpu().double()
            span = torch.linalg.pinv(basis, rtol=1e-6) @ basis
        for site in self.heads_of(edit.sites) if named and span is None else edit.sites:
            target = self.take(source[self.slot(site)[0]], site, self.where(row, site.at)) if named else edit.source

            def moved(x, target=target):
                step = target.cpu() - x
                return x + edit.strength * (step if span is None else step @ span.to(step))

            self.change(hooks, row, site, moved)

    def transfer(self, hooks, row, edit):
        where = [index for index in self.where(row, edit.reads[0].at) if index or not edit.skip_first]
        if isinstance(edit.source, tuple):
            sources = [self.forward(self.prompt(row, row["on"]), self.hooks(row, edit.source, row["on"]))[1]]
        else:
            sources = [self.source(row, edit.source)] if edit.source else []
        written, before = {self.slot(site)[0] for site in edit.writes}, {}
        for key in written:
            hooks[key].append(lambda x, _, key=key: before.__setitem__(key, x.clone()))

        def add(values, seen, number, site):
            given = [self.take(run[self.slot(s)[0]], s, where) for run in [seen | before, *sources] for s in edit.reads]
            addition = edit.function(*given)[number]
            values[where, self.slot(site)[1]] += addition.flatten(1) if site.kind == "heads" else addition

        for number, site in enumerate(edit.writes):
            hooks[self.slot(site)[0]].append(lambda x, seen, n=number, s=site: add(x, seen, n, s))

    def knockout(self, hooks, row, edit):
        keys = [index for at in edit.to for index in self.where(row, at)]
        for site in self.heads_of(edit.sites):
            place = torch.tensor(self.where(row, site.at))[:, None], site.head, keys
            hooks["blocked", site.layer].append(lambda x, _, place=place: x.__setitem__(place, 1))

    def everything(self, mlps):
        return [ht.Site(kind, layer) for layer in range(self.layers) for kind in ["attention", "mlp"][: 1 + mlps]]

    def inputs(self, row, receiver, into):
        """Each key at which a receiver reads, the key of the stream there, and the tokens that it reads."""
        if receiver.kind == "head":
            for port in into:
                where = self.where(row, receiver.at if port == "q" else None)
                yield (port, receiver.layer, receiver.head), ("resid", receiver.layer), where
        else:
            key = ("mlp in", receiver.layer) if receiver.kind == "mlp" else self.slot(receiver)[0]
            yield key, key, self.where(row, receiver.at)

    def isolate(self, hooks, row, edit):
        source = self.source(row, edit.source)
        keys = {self.slot(site)[0] for site in self.heads_of(self.everything(True))}
        masks = {key: torch.ones_like(source[key], dtype=torch.bool) for key in keys}
        for site in self.heads_of(edit.circuit.sites()):
            key, part = self.slot(site)
            masks[key][self.where(row, site.at), part] = False
        for key in (key for key in keys if key[0] == "z" or not edit.keep_mlps):
            hooks[key].append(lambda x, _, k=key: x.copy_(source[k].where(masks[k], x)))

    def path(self, hooks, row, edit, on):
        carrier = defaultdict(list)
        streams = all(site.kind in ("input", "resid", "mid") for site in edit.senders + edit.receivers)
        sent, received = ({at for s in end for at in str(s.at).split(",")} for end in (edit.senders, edit.receivers))
        if not streams or sent == received or edit.through_heads:  # or else it freezes nothing
            frozen = [s for s in self.everything(not edit.through_mlps) if s.kind == "mlp" or not edit.through_heads]
            self.copy(carrier, row, frozen, self.source(row, on))
        if isinstance(edit.source, ht.Transfer):
            self.transfer(carrier, row, edit.source)
        else:
            self.copy(carrier, row, edit.senders, self.source(row, edit.source))
        carried = self.forward(self.prompt(row, on), carrier)[1]
        for receiver in self.heads_of(edit.receivers):
            for key, stream, where in self.inputs(row, receiver, edit.into):
                hooks[key].append(lambda x, _, w=where, s=stream: x.__setitem__(w, carried[s][w]))

    def output(self, seen, site, bias=False):
        """What a component adds to the stream. A head has its share of the bias if asked, or if a norm follows."""
        key, part = self.slot(site)
        if site.kind != "head":
            return seen[key]
        linear, alone = self.projection(site.layer), torch.zeros_like(seen[key])
        alone[:, part] = seen[key][:, part]
        offset = linear.forward(0 * alone)
        own = linear.forward(alone) - offset
        if not self.paths.after_attention:
            return own + bias * offset / self.heads
        norm = self.blocks[site.layer].get_submodule(self.paths.after_attention)
        gain, eps = (norm.weight, norm.variance_epsilon) if self.family == "olmo2" else (1 + norm.weight, norm.eps)
        scale = (linear.forward(seen[key]).square().mean(-1, keepdim=True) + eps).sqrt()
        return gain * (own + offset / self.heads) / scale

    def edges(self, hooks, row, edit):
        """Each input is the sum of all earlier components' outputs: the run's on its edges, and else the source's."""
        source, kept = self.source(row, edit.source), defaultdict(set)
        for edge in edit.circuit.edges:
            (sender,), (receiver,) = edit.circuit[edge.sender].sites, edit.circuit[edge.receiver].sites
            for key, _, where in self.inputs(row, receiver, edge.into):
                kept[key, sender.component] |= set(where) & set(self.where(row, sender.at))
        components = [ht.Site("input"), *self.heads_of(self.everything(True))]
        ablated = {sender: self.output(source, sender, bias=True) for sender in components}

        def summed(key, layer):
            def hook(stream, seen):
                stream.zero_()
                for sender in components:
                    beside = self.parallel and sender.kind == "head" and sender.layer == layer
                    if self.slot(sender)[0] in seen and not beside:
                        sent = ablated[sender].clone()
                        if where := sorted(kept[key, sender]):
                            if ("sent", sender) not in seen:
                                seen["sent", sender] = self.output(seen, sender, bias=True)
                            sent[where] = seen["sent", sender][where]
                        stream += sent

            return hook

        for receiver in [*components[1:], ht.Site("logits", self.layers)]:
            for key, _, _ in self.inputs(row, receiver, "qkv"):
                hooks[key].append(summed(key, receiver.layer))

    def hooks(self, row, edits, on):
        hooks, row = defaultdict(list), {**row, "on": on}
        for edit in sorted(edits, key=lambda edit: {ht.Isolate: 0, ht.PatchPath: 1}.get(type(edit), 2)):
            if isinstance(edit, ht.Isolate):
                (self.isolate if edit.level == "nodes" else self.edges)(hooks, row, edit)
            elif isinstance(edit, ht.PatchPath):
                self.path(hooks, row, edit, on)
            elif isinstance(edit, ht.Patch):
                self.patch(hooks, row, edit)
            elif isinstance(edit, ht.Add):
                self.change(hooks, row, edit.site, lambda x, e=edit: x + torch.as_tensor(e.vector).cpu())
            elif isinstance(edit, ht.Apply):
                self.change(hooks, row, edit.site, edit.function)
            elif isinstance(edit, ht.Transfer):
                self.transfer(hooks, row, edit)
            else:
                self.knockout(hooks, row, edit)
        return hooks

    def run(self, edits=(), on="clean"):
        """The logit difference for each row, with answers of several tokens scored whole."""
        values = []
        for row in self.rows:
            answer, foil = self.ids(row["answer"]), self.ids(row["foil"])
            if len(answer) == len(foil) == 1:
                logits = self.forward(self.prompt(row, on), self.hooks(row, edits, on))[0][-1]
                values.append(float(logits[answer[0]] - logits[foil[0]]))
            else:
                answer, foil = (self.log_probability(row, row[column], on, edits) for column in ("answer", "foil"))
                values.append(answer - foil)
        return torch.tensor(values, dtype=torch.float64)

    def log_probability(self, row, answer, on="clean", edits=()):
        tokens = self.ids(answer)
        row = {**row, "tail": tokens[:-1]}
        logits = self.forward(self.prompt(row, on), self.hooks(row, edits, on))[0][-len(tokens) :]
        return float(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())

    def measure(self, sites, edits=(), on="clean"):
        """Each site's values, and the logit difference's gradients there, in the form that the lab gives."""
        values, gradients = [[] for _ in sites], [[] for _ in sites]
        sites = [site.placed("END") if site.kind == "logits" else site for site in sites]
        for row in ({**row, "on": on} for row in self.rows):
            hooks, unedited = self.hooks(row, edits, on), self.source(row, on, modules_of(sites))
            probes = {key: torch.zeros_like(unedited[key]).requires_grad_() for key, _ in map(self.slot, sites)}
            for key, probe in probes.items():
                hooks[key].append(lambda x, _, probe=probe: x.add_(probe))
            logits, seen = self.forward(self.prompt(row, on), hooks)
            difference = logits[-1, self.ids(row["answer"])] - logits[-1, self.ids(row["foil"])]
            slopes = torch.autograd.grad(difference, list(probes.values()), materialize_grads=True)
            for found, by_key in ((values, seen), (gradients, dict(zip(probes, slopes, strict=True)))):
                for site, listed in zip(sites, found, strict=True):
                    listed.append(self.padded(row, site, by_key[self.slot(site)[0]].detach()))
        return [torch.stack(listed) for listed in values], [torch.stack(listed) for listed in gradients]

    def padded(self, row, site, values):
        """[*shape] at a position of one token, else [tokens, *shape] with zeros elsewhere."""
        where, longest = (
            self.where(row, site.at),
            max(len(self.prompt(other, row.get("on", "clean"))) for other in self.rows),
        )
        taken = self.take(values, site, where)
        if site.kind in ("pattern", "patterns"):
            taken = torch.nn.functional.pad(taken, (0, longest - taken.shape[-1]))
        if site.at and site.at != "DIFF" and all(self.tokens(other).single(site.at) for other in self.rows):
            return taken[0]
        return taken.new_zeros(longest, *taken.shape[1:]).index_copy(0, torch.tensor(where), taken)
