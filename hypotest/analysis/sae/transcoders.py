"""Transcoders: sparse features that read an MLP's input and stand in for its output, or for later MLPs' too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hypotest.analysis.sae.stored import Stored
from hypotest.core.errors import InputError, choose

Chosen = Sequence[int] | None  # some features, or all
WEIGHTS = ("encoder", "encoder_bias", "decoder", "decoder_bias", "skip", "threshold")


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

    def __post_init__(self) -> None:
        choose("input of a transcoder", self.reads, ("input", "normalized", "stream"))
        if len(self.encoder.shape) != 2 or len(self.decoder.shape) != 3:
            raise InputError("a transcoder's encoder is [features, width], and its decoder [features, MLPs, width].")
        size, width = self.encoder.shape
        shapes = (size, width), (size,), (size, self.outputs, width), (width,), (width, width), (size,)
        for name, shape in zip(WEIGHTS, shapes, strict=True):
            if (weight := getattr(self, name)) is not None and tuple(weight.shape) != shape:
                raise InputError(
                    f"the transcoder's {name} has the shape {list(weight.shape)}, and its encoder of {size} features "
                    f"and width {width} needs {list(shape)}."
                )
        if self.k is not None and not (isinstance(self.k, int) and 0 < self.k <= size):
            raise InputError(f"the transcoder's k is a whole number from 1 to {size}, not {self.k!r}.")

    @property
    def size(self) -> int:
        return len(self.encoder)

    @property
    def outputs(self) -> int:
        return self.decoder.shape[1]

    @property
    def mark(self) -> list[float]:
        """A few of its weights, which tell it from any other."""
        return self.encoder[0, :4].tolist()

    def before_activation(self, inputs: Tensor, features: Chosen = None) -> Tensor:
        some: Any = slice(None) if features is None else list(features)
        return torch.addmm(self.encoder_bias[some], inputs, self.encoder[some].T)

    def encode(self, inputs: Tensor, features: Chosen = None) -> Tensor:
        """[tokens, features], from inputs [tokens, width] in the form that it reads."""
        some: Any = slice(None) if features is None else list(features)
        if self.k is None:
            found = self.before_activation(inputs, features)
        else:
            largest = (found := self.before_activation(inputs)).topk(self.k, dim=-1, sorted=False)
            found = torch.zeros_like(found).scatter(-1, largest.indices, largest.values)[:, some]
        return found.relu() if self.threshold is None else found * (found > self.threshold[some])

    def rows(self, features: Sequence[int]) -> Tensor:
        """[features, MLPs written, width]."""
        return self.decoder[list(features)].to(self.encoder)

    def to(self, device: str) -> "Transcoder":
        """In fp32 on the device. A decoder that is on disk stays there."""
        weights = {name: getattr(self, name) for name in WEIGHTS}
        weights |= {name: w[:] for name, w in weights.items() if isinstance(w, Stored) and name != "decoder"}
        moved: Any = {
            name: w.detach().to(device, torch.float32) for name, w in weights.items() if isinstance(w, Tensor)
        }
        return replace(self, **moved)


Fold = Callable[[Transcoder], Transcoder]


class Layers(Mapping[int, Transcoder]):
    """Loads each layer at its first use. `stored` has them all with their weights on disk, which gives their shapes.

    A layer's fold moves into its weights whatever else its own library does when it encodes.
    """

    def __init__(self, stored: Mapping[int, Transcoder], folds: Mapping[int, Fold], device: str = "cpu") -> None:
        self.stored, self.folds, self.device = dict(sorted(stored.items())), folds, device
        self._loaded: dict[int, Transcoder] = {}

    def __getitem__(self, layer: int) -> Transcoder:
        if layer not in self._loaded:
            loaded = self.stored[layer].to(self.device)
            self._loaded[layer] = self.folds[layer](loaded) if layer in self.folds else loaded
        return self._loaded[layer]

    def __contains__(self, layer: object) -> bool:
        return layer in self.stored

    def __iter__(self) -> Iterator[int]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layers, (self.stored, self.folds, self.device)


@dataclass(frozen=True, eq=False)
class Transcoders:
    """A transcoder for each of some layers. `config` holds what is known of its training, such as `model_name`."""

    layers: Mapping[int, Transcoder]
    name: str = "transcoders"
    config: Mapping[str, Any] | None = None

    @property
    def label(self) -> str:
        return self.name

    @property
    def stored(self) -> Mapping[int, Transcoder]:
        """The layers, for their shapes alone: this loads none."""
        return self.layers.stored if isinstance(self.layers, Layers) else self.layers

    def to(self, device: str) -> "Transcoders":
        if not isinstance(self.layers, Layers):
            return replace(self, layers=Layers(self.layers, {}, device))
        if self.layers.device == device:
            return self
        return replace(self, layers=Layers(self.stored, self.layers.folds, device))
