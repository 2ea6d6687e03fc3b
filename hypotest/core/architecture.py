"""A model's dimensions, and which sites and edges they allow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hypotest.core.errors import InputError
from hypotest.core.sites import Site


@dataclass(frozen=True)
class Architecture:
    """Depth counts sublayers: the stream entering block 8 is at 16, and at 17 once attention has been added."""

    layers: int
    heads: int
    width: int
    head_width: int
    context: int
    parallel: bool = False

    def check(self, site: Site) -> None:
        """Raise if the model has no such site."""
        last_layer = self.layers if site.kind == "resid" else self.layers - 1
        nearest = replace(site, layer=min(site.layer, last_layer), head=min(site.head, self.heads - 1))
        if nearest != site:
            raise InputError(
                f"the model has no {site}: its layers are 0 to {self.layers - 1} and its heads 0 to "
                f"{self.heads - 1}. The nearest site is {nearest}."
            )

    def expand(self, sites: Iterable[Site]) -> tuple[Site, ...]:
        """Check the sites, and spell out each whole attention layer as its heads."""
        expanded: list[Site] = []
        for site in sites:
            self.check(site)
            if site.kind == "attention":
                expanded += [Site("head", site.layer, head, site.at) for head in range(self.heads)]
            else:
                expanded.append(site)
        return tuple(dict.fromkeys(expanded))

    def all_heads(self, at: str | None = None) -> list[Site]:
        return [Site("head", layer, head, at) for layer in range(self.layers) for head in range(self.heads)]

    def all_mlps(self, at: str | None = None) -> list[Site]:
        return [Site("mlp", layer, at=at) for layer in range(self.layers)]

    def reads(self, site: Site) -> int:
        """The depth of the stream that the site takes as its input."""
        if site.kind == "logits":
            return 2 * self.layers
        if site.kind == "input":
            return -1
        return 2 * site.layer + (site.kind == "mlp" and not self.parallel)

    def writes(self, site: Site) -> int:
        """The first depth at which the stream holds the site's output."""
        if site.kind == "logits":
            return 2 * self.layers + 1
        return 2 * site.layer + {"head": 1, "attention": 1, "mlp": 2}.get(site.kind, 0)

    def precedes(self, sender: Site, receiver: Site) -> bool:
        """Whether the receiver's input holds the sender's output."""
        return self.writes(sender) <= self.reads(receiver) and self.writes(sender) < self.writes(receiver)
