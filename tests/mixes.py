"""Seeded random edits, for comparing the lab with the oracle."""

import random

import torch

import hypotest as ht
import tiny

POSITIONS = [None, None, "END", "END", "A", "B", "A+1", "DIFF"]
SOURCES = ["clean", "corrupt", "corrupt", "mean", "zero"]


class Mixes:
    """Draws the edits of one run. For the packed back end, only what it supports."""

    def __init__(self, plain, seed, backend="trace", sources=SOURCES, positions=POSITIONS):
        self.plain, self.rng, self.backend, self.sources = plain, random.Random(seed), backend, sources
        self.kinds, self.positions = tiny.kinds(plain.family, backend), positions

    def site(self, kinds, layers=range(tiny.LAYERS)):
        rng, kind = self.rng, self.rng.choice([kind for kind in kinds if kind in self.kinds])
        layer, head, at = rng.choice(layers), rng.randrange(tiny.HEADS), rng.choice(self.positions)
        return tiny.site(self.plain.family, kind, layer, head, at, rng.randrange(48))

    def sites(self, least, most, *where):
        return [self.site(*where) for _ in range(self.rng.randint(least, most))]

    def path(self):
        rng = self.rng
        senders = self.sites(1, 3, ["head", "head", "mlp", "attention", "resid", "mid", "input"], [0, 1])
        receivers = self.sites(1, 3, ["head", "head", "head", "mlp", "attention", "resid", "mid"], [1, 2])
        receivers = "logits" if rng.random() < 0.25 else receivers
        into = rng.choice(["q", "k", "v", "kv", "qkv"])
        return ht.PatchPath(senders, receivers, into, rng.random() < 0.5, rng.choice(self.sources))

    def knockout(self):
        to = self.rng.sample(["BOS", "A", "A+1", "B", "END", "DIFF"], self.rng.randint(1, 3))
        return ht.Knockout(self.sites(1, 3, ["head", "attention"]), to=to)

    def local(self, kinds):
        """A Patch, an Add or an Apply."""
        rng, site, source = self.rng, self.site(kinds), self.rng.choice(self.sources)
        edits = [ht.Patch([site, self.site(kinds)], source)] * 2 + [ht.Patch(site, source, rng.uniform(-0.5, 1.5))]
        if site.kind in tiny.PATTERNS:  # whose last axis is as long as the batch, so that no one vector fits it
            return rng.choice([*edits, ht.Apply(site, torch.square)])
        shape = self.plain.shape(site)
        edits += [
            ht.Add(site, tiny.noise(rng, *shape)),
            ht.Apply(site, lambda x: x.flip(-1).tanh()),
            ht.Patch(site, tiny.noise(rng, *shape), rng.choice([1, 0.5])),
        ]
        if len(shape) == 1 and site.kind != "neuron":
            edits.append(ht.Patch(site, source, rng.choice([1, 0.5]), basis=tiny.noise(rng, 3, *shape)))
        return rng.choice(edits)

    def __call__(self):
        rng, edits, kinds = self.rng, [], [*self.kinds, "head", "head", "mlp", "resid"]
        if rng.random() < 0.3:
            kept = self.sites(0, 7, ["head"] * 6 + ["attention", "mlp"])
            edits.append(ht.Isolate(kept, source=rng.choice(self.sources)))
        edits += [self.knockout() for _ in range(rng.choice([0, 0, 0, 1, 2]))]
        if rng.random() < 0.4:
            edits.append(self.path())
        edits += [self.local(kinds) for _ in range(rng.randint(not edits, 3))]
        rng.shuffle(edits)
        return edits


def every_edge(architecture, at=lambda: None):
    parts = [site.placed(at()) for site in architecture.all_heads() + architecture.all_mlps()]
    senders, receivers = [ht.Site("input"), *parts], [*parts, ht.Site("logits")]
    return [(str(s), str(r)) for s in senders for r in receivers if architecture.precedes(s, r)]
