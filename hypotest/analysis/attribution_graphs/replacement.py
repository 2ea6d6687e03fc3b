"""The local replacement model of each of a lab's prompts: the frozen blocks, and all that writes to the stream."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from hypotest.analysis.attribution_graphs.frozen import Block, Frozen, backward
from hypotest.analysis.attribution_graphs.positions import token_positions
from hypotest.analysis.sae.attached_transcoder import AttachedTranscoder
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.alignment import aligned
from hypotest.lab.lab import Lab

MOST_ACTIVE = 20_000_000  # activations over all prompts
MOST_DECODER_NUMBERS = 2**30


class Active(NamedTuple):
    """One layer's features that are active on a prompt or its corrupt one, by token. `values` is [sides, active]."""

    tokens: Tensor
    features: Tensor
    values: Tensor


@dataclass
class Run:
    """One prompt. The axis `sides` holds the clean value and then, over a task, the clean less the corrupt one.

    `places` has the number of each token's position. `errors` is [layers, sides, tokens, width], and `embeddings`
    [sides, tokens, width]. `nodes` and `slots` number each active feature in the graph, and in its layer's decoders.
    """

    places: Tensor
    frozen: list[Frozen]
    final: Tensor
    active: dict[int, Active]
    errors: Tensor
    embeddings: Tensor
    nodes: dict[int, Tensor] = field(default_factory=dict)
    slots: dict[int, Tensor] = field(default_factory=dict)


class Replacement:
    """Its nodes are the `features` [nodes, (layer, place, index)], an error for each layer and place, and the tokens.

    Features count only at the positions `at`, if there are any, and never at a prompt's first token.
    """

    @torch.no_grad()
    def __init__(
        self, lab: Lab, attached: Mapping[int, AttachedTranscoder], at: Sequence[str], over_task: bool
    ) -> None:
        self.lab, self.attached, self.at, self.over_task = lab, attached, at, over_task
        self.layers, self.sides = lab.architecture.layers, 1 + over_task
        self.contrasts = over_task and lab.task.has_corrupt
        self.positions, self._places = token_positions(lab, at, over_task)
        self.blocks = [Block(lab, layer, attached.get(layer)) for layer in range(self.layers)]
        embedding, self.runs, count = lab.model.loaded.get_input_embeddings(), list[Run](), 0
        for chunk in lab.chunks():
            for run in self._runs(chunk, embedding):
                self.runs.append(run)
                if (count := count + sum(len(active.tokens) for active in run.active.values())) > MOST_ACTIVE:
                    raise InputError(f"over {MOST_ACTIVE:,} features are active. Use fewer rows, layers or positions.")
        self.decoders: dict[int, Tensor] = {}
        self.features = torch.cat([*self._numbered()])
        self.first_error = len(self.features)
        self.first_token = self.first_error + self.layers * len(self.positions)
        self.size = self.first_token + len(self.positions)
        for run in self.runs:
            self._subtract_features(run)

    def _runs(self, chunk: Lab, embedding: torch.nn.Module) -> Iterator[Run]:
        mlps = [site for layer, block in enumerate(self.blocks) for site in (block.mlp_reads, Site("mlp", layer))]
        sites = list(dict.fromkeys([*mlps, *(site for block in self.blocks for site in block.sites)]))
        *clean, final = chunk.read([*sites, Site("logits")])
        corrupt = chunk.read(mlps, "corrupt") if self.contrasts else []
        for number, row in enumerate(chunk.rows.tolist()):
            encoded = chunk.prompts.encoded[row]
            own = {site: values[number, : encoded.length] for site, values in zip(sites, clean, strict=True)}
            reads, ids = [own], [list(encoded.prompts["clean"])]
            if self.contrasts:
                there = aligned(encoded, "clean", "corrupt")
                reads.append({site: values[number, there] for site, values in zip(mlps, corrupt, strict=True)})
                ids.append([encoded.prompts["corrupt"][token] for token in there])
            places = torch.tensor(self._places[row], device=final.device)
            yield Run(
                places,
                [block.frozen(own) for block in self.blocks],
                final[number],
                {layer: self._active(layer, reads, places) for layer in self.attached},
                torch.stack([self._sides([self._rest(layer, read) for read in reads]) for layer in range(self.layers)]),
                self._sides([embedding(places.new_tensor(own_ids)).float() for own_ids in ids]),
            )

    def _sides(self, values: list[Tensor]) -> Tensor:
        """From the clean values and any corrupt ones. Without those, the change is from 0."""
        return torch.stack([values[0], values[0] - sum(values[1:])][: self.sides])

    def _active(self, layer: int, reads: list[dict[Site, Tensor]], places: Tensor) -> Active:
        counted = [not self.at or self.positions[place] in self.at for place in places.tolist()]
        tokens = places.new_tensor([token for token in range(1, len(places)) if counted[token]])
        found = [self.attached[layer].encode(read[self.blocks[layer].mlp_reads][tokens]) for read in reads]
        rows, features = torch.stack(found).any(0).nonzero().T
        return Active(tokens[rows], features, self._sides([values[rows, features] for values in found]))

    def _rest(self, layer: int, read: dict[Site, Tensor]) -> Tensor:
        """The MLP's output without the transcoder's bias and skip. It is 0 at the first token."""
        output, attached = read[Site("mlp", layer)], self.attached.get(layer)
        rest = output - (0 if attached is None else attached.offset(read[self.blocks[layer].mlp_reads]))
        rest[0] = 0
        return rest

    def _numbered(self) -> Iterator[Tensor]:
        """Each layer's features, as it numbers them in the runs and reads their decoders."""
        start = numbers = 0
        for layer, attached in self.attached.items():
            keys = [
                run.places[run.active[layer].tokens] * attached.size + run.active[layer].features for run in self.runs
            ]
            distinct = torch.cat(keys).unique()
            used = (indices := distinct % attached.size).unique()
            if (
                numbers := numbers + len(used) * attached.transcoder.outputs * self.lab.architecture.width
            ) > MOST_DECODER_NUMBERS:
                raise InputError("the active features' decoders take over 4 GB. Use fewer rows, layers or positions.")
            self.decoders[layer] = attached.transcoder.rows(used.tolist())
            for run, own in zip(self.runs, keys, strict=True):
                run.nodes[layer] = start + torch.searchsorted(distinct, own)
                run.slots[layer] = torch.searchsorted(used, run.active[layer].features.contiguous())
            start += len(distinct)
            yield torch.stack([torch.full_like(indices, layer), distinct // attached.size, indices], dim=1)

    def _subtract_features(self, run: Run) -> None:
        for layer, active in run.active.items():
            for later, decoders in enumerate(self.decoders[layer].unbind(1)):
                written = active.values[..., None] * decoders[run.slots[layer]]
                run.errors[layer + later].index_add_(1, active.tokens, written, alpha=-1)

    def encoders(self, nodes: Tensor) -> Tensor:
        """[nodes, width]: how these features read the stream, but for the norm's scale."""
        layers, _, indices = self.features[nodes].T
        rows = self.runs[0].final.new_empty(len(nodes), self.lab.architecture.width)
        for layer, attached in self.attached.items():
            rows[layers == layer] = self.blocks[layer].folded(attached.transcoder.encoder[indices[layers == layer]])
        return rows

    def inputs(self, run: Run, token: int, layers: Tensor, readers: Tensor, lowest: int = -1) -> Tensor:
        """[sides, nodes, readers]: what each node from the layer `lowest` up gives to `backward`'s readers."""
        found = readers.new_zeros(self.sides, self.size, len(readers))
        places = run.places[: token + 1]
        for layer, gradients in backward(
            self.blocks, run.frozen, self.lab.architecture.parallel, token, layers, readers
        ):
            into = found[..., : len(gradients)]
            start = self.first_token if layer < 0 else self.first_error + layer * len(self.positions)
            vectors = (run.embeddings if layer < 0 else run.errors[layer])[:, : token + 1]
            into[:, start + places] = torch.einsum("stw,rtw->str", vectors, gradients)
            for source, active in run.active.items():
                if 0 <= layer - source < self.decoders[source].shape[1]:
                    products = self.products(run, source, layer, gradients)
                    count = len(products)
                    into.index_add_(1, run.nodes[source][:count], active.values[:, :count, None] * products)
            if layer <= lowest:
                break
        return found

    def products(self, run: Run, source: int, layer: int, gradients: Tensor) -> Tensor:
        """[active, readers]: gradients [readers, first tokens, width] at an MLP, times `source`'s decoders."""
        tokens = gradients.shape[1]
        counts = run.active[source].tokens.bincount(minlength=tokens)[:tokens].tolist()
        decoders = self.decoders[source][run.slots[source][: sum(counts)], layer - source]
        return torch.cat([rows @ gradients[:, token].T for token, rows in enumerate(decoders.split(counts))])
