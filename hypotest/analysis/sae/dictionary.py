"""What SAEs and transcoders have in common, once they are attached to a site of a model."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor

from hypotest.analysis.sae.tokens import Tokens
from hypotest.analysis.sae.transcoders import Chosen
from hypotest.core.edits import Edits
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


class Dictionary(Protocol):
    """The features at `site`. They are computed from the model's own values at `reads`, and add to those at `writes`.

    All three are at one position. An SAE reads and writes its site. A transcoder at m8 reads the stream before that
    MLP, and writes m8 and, if it is cross-layer, later MLPs. Values are flat, as [tokens, width], and `tokens` holds
    those at `reads` on the lab's clean prompts.
    """

    lab: Lab
    name: str
    site: Site
    reads: Site
    writes: tuple[Site, ...]
    size: int
    mismatches: list[str]

    @property
    def tokens(self) -> Tokens: ...

    def encode(self, values: Tensor, features: Chosen = None) -> Tensor:
        """The activations [tokens, features]."""

    def written(self, values: Tensor, features: Sequence[int], changes: Tensor) -> Tensor:
        """[writes, tokens, width]: what is added if these features' activations change by [tokens, features]."""

    def offset(self, values: Tensor) -> Tensor:
        """[tokens, width]: what it gives at its own site with no feature active, from its bias and any skip."""

    def rows(self, features: Sequence[int]) -> Tensor:
        """[features, writes, width]: their decoder's rows. If an SAE normalises its input, up to a common factor."""

    def output(self, values: Tensor, layer: int) -> Tensor:
        """[tokens, width]: all that it writes in that layer, with its offset if the layer is its own."""

    @property
    def writers(self) -> Sequence["Dictionary"]:
        """Those whose outputs sum to its site's reconstruction: a cross-layer set's earlier layers, and then itself."""

    def clamp(self, features: Any, value: float = 0.0, scale: float = 1.0) -> Edits:
        """The edit that sets the features to `value` and keeps the error term."""

    def at(self, position: str | None) -> "Dictionary":
        """The same at another position or, with None, at every token but the first."""
