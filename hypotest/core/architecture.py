"""A model's dimensions, and which sites and edges they allow."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hypotest.core.errors import InputError
from hypotest.core.sites import KINDS, Site


@dataclass(frozen=True)
class Architecture:
    """Depth counts sublayers: the stream entering block 8 is at 16, and at 17 once attention has been added.

    `width` is d_model, and `head_width` d_head. In a `parallel` model a block's MLP runs beside its heads. `windows`
    gives each layer's sliding window, if any layer has one. A model of no known family has 0 heads, and a mixture of
    experts has 0 neurons. `attention_modules` holds the path of each layer's attention.
    """

    layers: int
    heads: int
    width: int
    head_width: int
    context: int
    parallel: bool = False
    neurons: int = 0
    windows: tuple[int | None, ...] = ()
    attention_modules: tuple[str, ...] = field(default=(), repr=False)

    def window(self, layer: int) -> int | None:
        """How many tokens, its own included, a token attends to in this layer. None is all."""
        return self.windows[layer] if self.windows else None

    def check(self, site: Site) -> None:
        """Raise if the model has no such site. A module's path is checked by the lab."""
        kind = KINDS[site.kind]
        if kind.sublayer or site.kind == "mid":
            self.check_family(str(site))
        if site.kind == "mid" and self.parallel:
            raise InputError(f"the model has no {site}, as each block's MLP runs beside its heads.")
        if "neurons" in kind.axes and not self.neurons:
            raise InputError(f"the model has no {site}: its MLPs are mixtures of experts. Use m{site.layer}.")
        if site.neuron >= max(self.neurons, 1):
            raise InputError(f"the model has no {site}: each MLP's neurons are 0 to {self.neurons - 1}.")
        last_layer = self.layers if site.kind == "resid" else self.layers - 1
        nearest = replace(site, layer=min(site.layer, last_layer), head=min(site.head, max(self.heads - 1, 0)))
        if nearest != site and not site.path:
            heads = f" and its heads 0 to {self.heads - 1}" if self.heads else ""
            raise InputError(
                f"the model has no {site}: its layers are 0 to {self.layers - 1}{heads}. The nearest site is {nearest}."
            )

    def check_family(self, needing: str) -> None:
        """Raise if the model's heads and MLPs are not known."""
        if not self.heads:
            raise InputError(
                f"{needing} needs the model's heads and MLPs, and it is of no known family. Use the sites input, "
                "resid8 and module:PATH, or add its ht.Family."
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

    def heads_of(self, site: Site) -> list[Site]:
        """The heads that a site is, holds, or lies inside."""
        if site.path:
            inside = any(f"{site.path}.".startswith(f"{path}.") for path in self.attention_modules)
        else:
            inside = KINDS[site.kind].sublayer == "attention"
        heads = range(self.heads) if site.unit is None else [site.head]
        return [Site("head", site.layer, head) for head in heads if inside]

    def all_mlps(self, at: str | None = None) -> list[Site]:
        return [Site("mlp", layer, at=at) for layer in range(self.layers)]

    def all_like(self, site: Site) -> list[Site]:
        """Every component of the site's kind. Nothing is known to be like a module."""
        if site.path:
            return [site.component]
        heads = range(self.heads if site.unit is not None and site.kind != "neuron" else 1)
        neurons = range(self.neurons if site.kind == "neuron" else 1)
        return [Site(site.kind, layer, h, None, n) for layer in range(self.layers) for h in heads for n in neurons]

    def reads(self, site: Site) -> int:
        """The depth of the stream that the site takes as its input."""
        if site.kind == "logits":
            return 2 * self.layers
        if site.kind == "input":
            return -1
        return 2 * site.layer + (site.kind == "mid" or (KINDS[site.kind].sublayer == "mlp" and not self.parallel))

    def writes(self, site: Site) -> int:
        """The first depth at which the stream holds the site's output."""
        if site.kind == "logits":
            return 2 * self.layers + 1
        return 2 * site.layer + {"attention": 1, "mlp": 2, None: site.kind == "mid"}[KINDS[site.kind].sublayer]

    def precedes(self, sender: Site, receiver: Site) -> bool:
        """Whether the receiver's input holds the sender's output."""
        check_edge_ends((sender, receiver))
        return self.writes(sender) <= self.reads(receiver) and self.writes(sender) < self.writes(receiver)


def check_edge_ends(sites: Iterable[Site]) -> None:
    for site in sites:
        if not KINDS[site.kind].on_edges:
            raise InputError(
                f"a path joins heads, MLPs, neurons and the stream, and {site} is none of those. For a head's queries, "
                "keys or values, name the head and give into='q', 'k' or 'v'."
            )
