"""What a head's weights say, without a run: its QK and OV circuits, and scores for copying and composition.

Norms' gains and centring are folded in, and biases are left out. With rotary positions, QK is that at distance 0.
After block 0, a token is its embedding plus what the first MLP makes of that, unless `bare` asks for the embedding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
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
    qk_normed: bool = False

    @property
    def qk(self) -> Tensor:
        """[width, width]: the attention score is query's stream @ qk @ key's stream, for streams of unit scale."""
        _check_bilinear(self)
        return self.q.mT @ self.k

    @property
    def ov(self) -> Tensor:
        """[width, width]: the head writes the attended stream @ ov."""
        return self.v.mT @ self.o


def _check_bilinear(weights: HeadWeights) -> None:
    if weights.qk_normed:
        raise InputError("this model norms its queries and keys, so no one matrix gives its scores. Read the patterns.")


def head_weights(lab: Lab, head: str | Site) -> HeadWeights:
    return _folded(lab, layout.one_head(lab, head))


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
    values = _embedded(lab, site, ids, bare) @ head_weights(lab, site).ov @ _unembedding(lab)[ids].T
    title = f"OV circuit of {site}{_through(bare or site.layer == 0)}"
    return layout.pairs(title, "logit", {"attended": labels, "output": labels}, values.cpu())


def copying_scores(lab: Lab, *, bare: bool = False) -> Readout:
    """The sum of the eigenvalues of each head's token-to-logit map, over the sum of their sizes (Elhage et al. 2021).

    1 is pure copying, and -1 pure suppression.
    """
    embeddings, mlp = lab.weights("input").tokens.split(VOCABULARY_BLOCK), lab.weights("m0")
    blocks = list(zip(_unembedding(lab).split(VOCABULARY_BLOCK), embeddings, strict=True))
    round_trips = {  # [width, width]
        alone: sum(out.T @ _seen(tokens, mlp, alone) for out, tokens in blocks) for alone in {True, bare}
    }
    scores = []
    for layer in range(lab.architecture.layers):
        weights, round_trip = _folded(lab, Site("attention", layer)), round_trips[bare or layer == 0]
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
    if into != "v":
        _check_bilinear(own)
    reader = _reduced(*{"q": (own.k, own.q), "k": (own.q, own.k), "v": (own.o, own.v)}[into])
    scores, norm = [], torch.linalg.matrix_norm
    for layer in range(site.layer):
        weights = _folded(lab, Site("attention", layer))
        writers = _reduced(weights.v, weights.o)
        scores += (norm(writers @ reader.T) / norm(writers) / norm(reader)).tolist()
    notes = [f"Unrelated random matrices score about {lab.architecture.width**-0.5:.3f}."]
    title = f"{into.upper()}-composition with {site}"
    return layout.by_head(lab, layers=site.layer).readout(title, "composition", scores, notes=notes)


def _reduced(outer: Tensor, inner: Tensor) -> Tensor:
    """outer.T @ inner, turned on its outer side so that it has only `head width` rows. Norms do not change."""
    return torch.linalg.qr(outer.mT, mode="r").R @ inner


def _folded(lab: Lab, site: Site) -> HeadWeights:
    weights = lab.weights(site)
    q, k, v = map(weights.norm.folded, (weights.q, weights.k, weights.v))
    written = weights.post_norm.centred(weights.o) * weights.post_norm.gain
    return HeadWeights(q * weights.scale, k, v, weights.norm.centred(written), weights.qk_normed)


def _tokens(lab: Lab, texts: Sequence[str] | None) -> tuple[list[int], list[str]]:
    if texts is None:
        encoded = lab.prompts.encoded[lab.rows[0]]
        ids = list(encoded.prompts["clean"][encoded.bos :])
    else:
        listed = [texts] if isinstance(texts, str) else texts
        ids = [token for text in listed for token in lab.prompts.answer_ids(text)]
    if not (ids := list(dict.fromkeys(ids))):
        raise InputError("tokens is empty. Give some texts, or leave it out to use the first prompt's tokens.")
    return ids, list(map(repr, lab.prompts.decode(ids)))


def _through(bare: bool) -> str:
    return "" if bare else " (tokens through m0)"


def _seen(embeddings: Tensor, mlp: Any, bare: bool) -> Tensor:
    """Tokens' embeddings, without positions. Unless `bare`, what the first MLP writes for each is added."""
    return embeddings if bare else embeddings + mlp.forward(embeddings)


def _embedded(lab: Lab, head: Site, ids: list[int], bare: bool) -> Tensor:
    """Tokens as the head sees them, at unit scale."""
    embeddings = _seen(lab.weights("input").tokens[ids], lab.weights("m0"), bare or head.layer == 0)
    return embeddings / lab.weights(head).norm.scale(embeddings)


def _unembedding(lab: Lab) -> Tensor:
    """Its rows, less their mean over the vocabulary, which no prediction depends on."""
    weights = lab.weights("logits")
    return weights.norm.folded(weights.tokens - weights.tokens.mean(0))
