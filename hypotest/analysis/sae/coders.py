"""Encoding, decoding and clamping of activations [tokens, d_model]: for any SAE, and faster for SAELens's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hypotest.core.errors import InputError

PIECE = 1024  # tokens that are encoded at once


def _single(result: Any) -> Tensor:
    """A tensor in fp32. Anything else is returned unchanged, so that `Coder.size` can report it."""
    return result.float() if isinstance(result, Tensor) else result


class Coder:
    """For any object with `encode` and `decode`; the decoder need not be linear.

    Every decode follows the matching encode, since an SAE that normalises its input keeps the norm between the two.
    A torch module gets inputs in the dtype of its weights.
    """

    def __init__(self, sae: Any) -> None:
        self.sae = sae
        weights = sae.parameters() if isinstance(sae, torch.nn.Module) else ()
        self._dtype = next((weight.dtype for weight in weights), torch.float32)

    def encode(self, values: Tensor) -> Tensor:
        return _single(self.sae.encode(values.to(self._dtype, copy=True)))

    def _decode(self, activations: Tensor) -> Tensor:
        return _single(self.sae.decode(activations.to(self._dtype)))

    def reconstruct(self, values: Tensor) -> Tensor:
        return self._decode(self.encode(values))

    def shift(self, values: Tensor, features: Sequence[int], value: float | Tensor) -> Tensor:
        """How the reconstruction moves when the features are set to `value`."""
        activations = self.encode(values).clone()
        activations[:, list(features)] = value
        return self._decode(activations) - self.reconstruct(values)

    def directions(self, example: Tensor, size: int) -> Tensor:
        """The decoder's rows [features, width], up to a common factor. `example` is one token's vector."""
        rows = []
        for features in torch.arange(size, device=example.device).split(PIECE):
            values = example.expand(len(features), -1)
            units = torch.zeros_like(self.encode(values))
            origin = self._decode(units.clone())
            self.encode(values)
            rows.append(self._decode(units.scatter_(1, features[:, None], 1)) - origin)
        return torch.cat(rows)

    def size(self, values: Tensor) -> int:
        """The number of features. Raises InputError unless the SAE encodes and decodes `values` in the right shapes."""
        try:
            activations, decoded = self.encode(values), self.reconstruct(values)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"the SAE cannot encode and decode vectors of width {values.shape[1]}: {error}") from error
        if not isinstance(activations, Tensor) or activations.shape[:-1] != values.shape[:1]:
            raise InputError("the SAE's encode must map a tensor [tokens, width] to one tensor [tokens, features].")
        if not isinstance(decoded, Tensor) or decoded.shape != values.shape:
            raise InputError(f"the SAE's decode must give a tensor [tokens, {values.shape[1]}], as its encode takes.")
        return activations.shape[1]


class LensCoder(Coder):
    """For SAELens's SAEs. A clamp uses only its features' rows of `W_dec`, and the last encoding is cached."""

    def __init__(self, sae: Any) -> None:
        super().__init__(sae)
        self._last: tuple[Tensor, Tensor] | None = None

    def _encoded(self, values: Tensor) -> Tensor:
        """An SAE that flattens heads by itself gets them as one wide head."""
        return self.sae.encode((values[:, None] if self.sae.hook_z_reshaping_mode else values).to(self.sae.W_dec))

    def encode(self, values: Tensor) -> Tensor:
        if values.requires_grad or self._last is None or not torch.equal(self._last[0], values):
            activations = self._encoded(values).to_dense().to(values)
            if activations.requires_grad:
                return activations
            self._last = values.clone(), activations
        return self._last[1]

    def reconstruct(self, values: Tensor) -> Tensor:
        return self.sae.decode(self._encoded(values)).flatten(1).to(values)

    def shift(self, values: Tensor, features: Sequence[int], value: float | Tensor) -> Tensor:
        shift = (value - self.encode(values)[:, list(features)]) @ self._rows(list(features)).to(values)
        if self.sae.cfg.normalize_activations == "constant_norm_rescale":
            norms = values.norm(dim=-1, keepdim=True) / values.shape[1] ** 0.5
            return shift * norms.where(norms > 0, 1)
        return shift * values.std(-1, keepdim=True) if self.sae.cfg.normalize_activations == "layer_norm" else shift

    def directions(self, example: Tensor, size: int) -> Tensor:
        return self._rows(slice(None)).to(example)

    def _rows(self, features: list[int] | slice) -> Tensor:
        rows = self.sae.W_dec[features].float()
        unit = getattr(self.sae.cfg, "rescale_acts_by_decoder_norm", False)
        return torch.nn.functional.normalize(rows, dim=-1) if unit else rows
