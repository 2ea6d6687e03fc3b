"""What a head's weights say, without a run: its QK and OV circuits, and scores for copying and composition.

Norms' gains and centring are folded in, and biases are left out. With rotary positions, QK is that at distance 0.
After block 0, a token is its embedding plus what the first MLP makes of that, unless `bare` asks for the embedding.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.norm import Norm
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

VOCABULARY_BLOCK = 4096


@dataclass(frozen=True)
class HeadWeights:
    """Each is [head width, width], or has heads as a first axis. `q` holds the attention scale."""

    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor

    @property
    def qk(self) -> Tensor:
        """[width, width]: the attention score is query's stream @ qk @ key's stream, for streams of unit scale."""
        return self.q.mT @ self.k

    @property
    def ov(self) -> Tensor:
        """[width, width]: the head writes the attended stream @ ov."""
        return self.v.mT @ self.o


def head_weights(lab: Lab, head: str | Site) -> HeadWeights:
    site = layout.one_head(lab, head)
    return HeadWeights(*(tensor[site.head] for tensor in vars(_layer_weights(lab, site.layer)).values()))


def qk_circuit(lab: Lab, head: str | Site, tokens: Sequence[str] | None = None, *, bare: bool = False) -> Readout:
    """The attention score between token embeddings: those of the texts `tokens`, or else of the first prompt."""
    site, (ids, labels) = layout.one_head(lab, head), _tokens(lab, tokens)
    embedded = _embedded(lab, site, ids, bare)
    values = embedded @ head_weights(lab, site).qk @ embedded.T
    title = f"QK circuit of {site}{_through(bare or site.layer == 0)}"
    return layout.pairs(title, "attention score", {"query": labels, "key": labels}, values.cpu())


def ov_circuit(lab: Lab, head: str | Site, tokens: Sequence[str] | None = None, *, bare: bool = False) -> Readout:
    """What attending to one token's embedding adds to another's logit, before the final norm's scale."""
    site, (ids, labels) = layout.one_head(lab, head), _tokens(lab, tokens)
    values = _embedded(lab, site, ids, bare) @ head_weights(lab, site).ov @ _unembedded(lab, ids).T
    title = f"OV circuit of {site}{_through(bare or site.layer == 0)}"
    return layout.pairs(title, "logit", {"attended": labels, "output": labels}, values.cpu())


def copying_scores(lab: Lab, *, bare: bool = False) -> Readout:
    """The sum of the eigenvalues of each head's token-to-logit map, over the sum of their sizes (Elhage et al. 2021).

    1 is pure copying, and -1 pure suppression.
    """
    embeddings = lab.engine.network.token_embeddings
    blocks = torch.arange(len(embeddings), device=embeddings.device).split(VOCABULARY_BLOCK)
    round_trips = {  # [width, width]
        alone: sum(_unembedded(lab, ids).T @ _seen(lab, ids, alone) for ids in blocks) for alone in {True, bare}
    }
    scores = []
    for layer in range(lab.architecture.layers):
        weights, round_trip = _layer_weights(lab, layer), round_trips[bare or layer == 0]
        eigenvalues = torch.linalg.eigvals((weights.o @ round_trip @ weights.v.mT).cpu())
        scores += (eigenvalues.sum(-1).real / eigenvalues.abs().sum(-1)).tolist()
    return layout.by_head(lab).readout(f"Copying scores{_through(bare)}", "eigenvalue balance", scores)


def composition_scores(lab: Lab, head: str | Site, into: str = "k") -> Readout:
    """How much of each earlier head's output the head reads through q, k or v: |AB| / (|A| |B|), in Frobenius norms."""
    site = layout.one_head(lab, head)
    choose("port", into, ["q", "k", "v"])
    if site.layer == 0:
        raise InputError(f"no head comes before {site}.")
    own = head_weights(lab, site)
    reader = _reduced(*{"q": (own.k, own.q), "k": (own.q, own.k), "v": (own.o, own.v)}[into])
    scores, norm = [], torch.linalg.matrix_norm
    for layer in range(site.layer):
        weights = _layer_weights(lab, layer)
        writers = _reduced(weights.v, weights.o)
        scores += (norm(writers @ reader.T) / norm(writers) / norm(reader)).tolist()
    notes = [f"Unrelated random matrices score about {lab.architecture.width**-0.5:.3f}."]
    title = f"{into.upper()}-composition with {site}"
    return layout.by_head(lab, layers=site.layer).readout(title, "composition", scores, notes=notes)


def _reduced(outer: Tensor, inner: Tensor) -> Tensor:
    """outer.T @ inner, turned on its outer side so that it has only `head width` rows. Norms do not change."""
    return torch.linalg.qr(outer.mT, mode="r").R @ inner


def _norm(lab: Lab, layer: int) -> Norm:
    return Norm(lab.engine.network.layer(layer).attention_norm, lab.architecture.width)


def _layer_weights(lab: Lab, index: int) -> HeadWeights:
    layer, norm = lab.engine.network.layer(index), _norm(lab, index)
    q, k, v = (norm.folded(layer.ports[port][0]) for port in "qkv")
    return HeadWeights(q * layer.attention.scaling, k, v, norm.centred(layer.outputs))


def _tokens(lab: Lab, texts: Sequence[str] | None) -> tuple[Tensor, list[str]]:
    if texts is None:
        encoded = lab.prompts.encoded[lab.rows[0]]
        ids = list(encoded.prompts["clean"][encoded.bos :])
    else:
        listed = [texts] if isinstance(texts, str) else texts
        ids = [token for text in listed for token in lab.prompts.answer_ids(text)]
    if not (ids := list(dict.fromkeys(ids))):
        raise InputError("tokens is empty. Give some texts, or leave it out to use the first prompt's tokens.")
    return lab.engine.tensor(np.array(ids)), list(map(repr, lab.prompts.decode(ids)))


def _through(bare: bool) -> str:
    return "" if bare else " (tokens through m0)"


def _seen(lab: Lab, ids: Tensor, bare: bool) -> Tensor:
    """Tokens' embeddings, without positions. Unless `bare`, what the first MLP writes for each is added."""
    embeddings, first = lab.engine.network.token_embeddings[ids], lab.engine.network.layer(0)
    return embeddings if bare else embeddings + first.mlp(first.mlp_norm(embeddings))


def _embedded(lab: Lab, head: Site, ids: Tensor, bare: bool) -> Tensor:
    """Tokens as the head sees them, at unit scale."""
    embeddings = _seen(lab, ids, bare or head.layer == 0)
    return embeddings / _norm(lab, head.layer).scale(embeddings)


def _unembedded(lab: Lab, ids: Tensor) -> Tensor:
    """Rows of the unembedding, less their mean over the vocabulary, which no prediction depends on."""
    network = lab.engine.network
    weight = network.unembed.weight
    return Norm(network.final_norm, lab.architecture.width).folded(weight[ids] - weight.mean(0))
