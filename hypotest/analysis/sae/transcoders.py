"""Transcoders: sparse features that read an MLP's input and stand in for its output, or for later MLPs' too."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

Chosen = Sequence[int] | None  # some features, or all


@dataclass(frozen=True, eq=False)
class Transcoder:
    """One layer's. It writes to the output of its own MLP and, if it is cross-layer, to those of the next ones.

    `encoder` is [features, width], and `decoder` [features, MLPs written, width]; indexing by a list of features must
    give a tensor, so a decoder can stay on disk. `decoder_bias` and `skip` [width out, width in] are for its own MLP.
    A feature is active above its `threshold` or 0, and only among the `k` largest if that is set.

    It `reads` the MLP's "input", the same before the norm's gain and bias ("normalized"), or the "stream".
    """

    encoder: Tensor
    encoder_bias: Tensor
    decoder: Any
    decoder_bias: Tensor
    _: KW_ONLY
    skip: Tensor | None = None
    threshold: Tensor | None = None
    k: int | None = None
    reads: str = "input"

    @property
    def size(self) -> int:
        return len(self.encoder)

    @property
    def outputs(self) -> int:
        return self.decoder.shape[1]

    def before_activation(self, inputs: Tensor, features: Chosen = None) -> Tensor:
        some: Any = slice(None) if features is None else list(features)
        return torch.addmm(self.encoder_bias[some], inputs, self.encoder[some].T)

    def encode(self, inputs: Tensor, features: Chosen = None) -> Tensor:
        """[tokens, features], from inputs [tokens, width] in the form that it reads."""
        some: Any = slice(None) if features is None else list(features)
        if self.k is not None:
            largest = (found := self.before_activation(inputs)).topk(self.k, dim=-1)
            return torch.zeros_like(found).scatter(-1, largest.indices, largest.values.relu())[:, some]
        found = self.before_activation(inputs, features)
        return found.relu() if self.threshold is None else found * (found > self.threshold[some])

    def rows(self, features: Sequence[int]) -> Tensor:
        """[features, MLPs written, width]."""
        return self.decoder[list(features)].to(self.encoder)


@dataclass(frozen=True, eq=False)
class Transcoders:
    """A transcoder for each of some layers. `config` holds what is known of its training, such as `model_name`."""

    layers: Mapping[int, Transcoder]
    name: str = "transcoders"
    config: Mapping[str, Any] | None = None
