"""Edits: interventions written as data, so that the lab can plan and batch them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from hypotest.core.architecture import check_edge_ends
from hypotest.core.circuit import Circuit
from hypotest.core.errors import InputError, choose
from hypotest.core.graph import circuit_of
from hypotest.core.sites import KINDS, Site, SitesLike, parse_ports, parse_position, parse_site, parse_sites


@dataclass(frozen=True, eq=False)
class Rows:
    """A source of values: for each prompt of the run, the task's row `donors[i]`, aligned by named position."""

    donors: Sequence[int]
    on: str = "clean"


@dataclass(frozen=True)
class RandomChange:
    """A source for controls: each token's own value, moved as far as the source `like` would move it.

    The direction is random. It depends on the site and on `seed`, and is the same for every prompt.
    """

    like: str = "corrupt"
    seed: int = 0


@dataclass(frozen=True)
class Noise:
    """A source: each token's own value plus Gaussian noise, of `scale` times the site's standard deviation.

    That is taken over all the site's numbers, on the first clean calibration rows. Each prompt has its own noise, which
    is the same in every run with this `seed`.
    """

    scale: float = 3.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.scale, int | float | np.number) or not 0 <= self.scale < math.inf:
            raise InputError(f"Noise takes a number of standard deviations, such as 3, not {self.scale!r}.")


# "clean", "corrupt", "corrupt:NAME", "mean", "zero", Rows, RandomChange, Noise, a tensor as `Lab.read` gives it, or a
# dict of site to tensor
Source = Any


class Edit:
    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)

        return f"{type(self).__name__}({', '.join(f'{name}={shown(value)}' for name, value in vars(self).items())})"


class Patch(Edit):
    """Replace the sites' values with the source's, or go part of the way: x + strength * (source - x).

    With a `basis` [vectors, width], only the part of the change that lies in the span of its rows is made.
    """

    def __init__(self, sites: SitesLike, source: Source = "corrupt", strength: float = 1.0, basis: Any = None) -> None:
        if not isinstance(strength, int | float | np.number) or not math.isfinite(strength):
            raise InputError(f"a Patch's strength is a finite number, such as 0.25, not {strength!r}.")
        self.sites, self.source, self.basis = parse_sites(sites), source, basis
        self.strength: float = strength


class Project(Patch):
    """Remove a direction [width], or the span of several [vectors, width], from the sites."""

    def __init__(self, sites: SitesLike, vector: Any) -> None:
        if vector is None:
            raise InputError("Project takes the vector to remove, not None.")
        super().__init__(sites, "zero", basis=vector)


class PatchPath(Edit):
    """Send the senders' values from `source` to the receivers alone, with every other head frozen on the way.

    Queries change at the receiver's position, and keys and values at the senders'. Each receiving port reads the
    path's stream alone, so one receiver's change does not enter the same port of a later one. Only heads carry
    anything between positions, so a path from a stream to the stream at another position freezes nothing.
    With `through_heads`, no head is frozen on any path. The source may be Transfers, which then change the senders.
    """

    def __init__(
        self,
        senders: SitesLike,
        receivers: SitesLike,
        into: str = "qkv",
        through_mlps: bool = True,
        source: Source = "corrupt",
        through_heads: bool = False,
    ) -> None:
        self.senders, self.receivers = parse_sites(senders), parse_sites(receivers)
        check_edge_ends(self.senders + self.receivers)
        self.into, self.through_mlps, self.source = parse_ports(into), through_mlps, source
        self.through_heads = through_heads


class Isolate(Edit):
    """Keep these nodes, or a graph's edges, and replace all others with the source's values.

    MLPs stay intact if none is named, unless `keep_mlps` says otherwise.
    """

    def __init__(
        self,
        circuit: SitesLike | nx.DiGraph | Circuit,
        source: str = "corrupt",
        level: str = "nodes",
        keep_mlps: bool | None = None,
    ) -> None:
        choose("level", level, ("nodes", "edges"))
        if not isinstance(source, str):
            raise InputError("Isolate's source is clean, corrupt, corrupt:NAME, mean or zero.")
        self.source, self.level = source, level
        if isinstance(circuit, nx.Graph | Circuit):
            self.circuit = circuit_of(circuit)
        elif level == "edges":
            raise InputError("Isolate(level='edges') takes a graph, not a list of sites.")
        else:
            self.circuit = Circuit.of_sites(
                site for site in parse_sites(circuit) if site.kind not in ("input", "logits")
            )
        self.keep_mlps = self.circuit.mlps_given if keep_mlps is None else keep_mlps
        for site in self.circuit.sites():
            if level == "edges" and site.kind in ("neuron", "neurons"):
                raise InputError(
                    f"a circuit of edges is isolated among whole heads and MLPs, and {site} is inside one."
                )
            if not site.isolable:
                why = "is inside one" if KINDS[site.kind].sublayer else "is the sum of all that came before it"
                raise InputError(
                    f"only heads, MLPs and neurons can be isolated; {site} {'is a module' if site.path else why}."
                )


class Knockout(Edit):
    """Mask these heads' attention, from their positions to the tokens `to`, before the softmax.

    `to` may also be a mask [prompts, tokens], as `Lab.mask` gives. A token that would have nothing left to attend to is
    left as it is.
    """

    def __init__(self, heads: SitesLike, to: str | int | Iterable[str | int] | np.ndarray) -> None:
        self.sites = parse_sites(heads)
        self.to: tuple[str, ...] | np.ndarray
        if isinstance(to, np.ndarray) and to.dtype == bool:
            self.to = to
        else:
            listed = to if isinstance(to, Iterable) and not isinstance(to, str) else [to]
            self.to = tuple(sorted(set(map(parse_position, listed))))
        if to is None or not len(self.to):
            raise InputError("a Knockout's `to` is a position, such as 'IO', or a list of them.")
        for site in self.sites:
            if site.kind not in ("head", "attention"):
                raise InputError(f"a Knockout takes heads, such as a9.h9@END or a9, not {site}.")


class Trace(Edit):
    """Run `function(model, positions)` inside an nnsight trace of the Hugging Face model.

    The batch is padded on the right. `positions["END"]` is a mask [sequences, tokens], and `positions.rows` gives the
    task's row for each sequence.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        if not callable(function):
            raise InputError(f"a Trace takes a function(model, positions) of nnsight code, not {function!r:.60}.")
        self.function = function


class Add(Edit):
    """Add a vector [width], or one for each prompt [prompts, width], to a site."""

    def __init__(self, site: str | Site, vector: Any) -> None:
        self.site, self.vector = parse_site(site), vector


class Apply(Edit):
    """Replace a site's values with `function(values)`, which maps each token on its own: [tokens, width] to the same.

    `skip_first` leaves each prompt's first token alone, whose stream is unlike any other's.
    """

    def __init__(self, site: str | Site, function: Callable[[Any], Any], skip_first: bool = False) -> None:
        self.site, self.function, self.skip_first = parse_site(site), function, skip_first


class Transfer(Edit):
    """Read some sites, and add a function of their values to the same or later sites, all at one position.

    `function` maps each token on its own. It gets [tokens, width] for each of `reads` and then, if there is a `source`,
    the same again from that: a name such as "corrupt", or the edits of another run. It returns [writes, tokens, width].
    A site that it only reads is read after all other edits there. `skip_first` is as for Apply.
    """

    def __init__(
        self,
        reads: SitesLike,
        writes: SitesLike,
        function: Callable[..., Any],
        source: "str | Edits" = None,
        skip_first: bool = False,
    ) -> None:
        self.reads, self.writes = parse_sites(reads), parse_sites(writes)
        self.function, self.skip_first = function, skip_first
        self.source = source if isinstance(source, str | None) else tuple(flattened(source))
        if not callable(function) or not self.reads or not self.writes:
            raise InputError("a Transfer takes the sites to read, the sites to write, and a function.")
        for site in self.reads + self.writes:
            if site.at != self.reads[0].at:
                raise InputError(f"a Transfer works at one position, and {self.reads[0]} and {site} are at two.")
            if site.kind in ("pattern", "patterns", "logits"):
                raise InputError(f"a Transfer takes no patterns, and the last resid in place of logits; not {site}.")


Edits = Edit | Iterable["Edits"] | None


def flattened(edits: Edits) -> list[Edit]:
    """One run's edits as a list."""
    if isinstance(edits, Edit):
        return [edits]
    if edits is None:
        return []
    if isinstance(edits, str) or not isinstance(edits, Iterable):
        names = ", ".join(f"ht.{kind.__name__}" for kind in Edit.__subclasses__())
        raise InputError(f"{edits!r} is not an edit. Use one of {names}.")
    return [edit for group in edits for edit in flattened(group)]
