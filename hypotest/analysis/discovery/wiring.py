"""From a circuit's sites to a graph: groups of them, joined by every edge that clearly carries an effect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, product

import networkx as nx

from hypotest.analysis.discovery.objective import Worths
from hypotest.analysis.discovery.paths import Paths
from hypotest.analysis.discovery.pruning import STRONG
from hypotest.analysis.discovery.roles import INPUT, LOGITS, group, groups_by_role
from hypotest.core.circuit import Circuit, Edge, Node
from hypotest.core.errors import InputError
from hypotest.core.wording import counted
from hypotest.lab.lab import Lab

LEAST_EFFECT = 0.06  # an edge's whole interval is beyond this, which leaves a margin over what `wired` asks
NEAR = 0.1  # groups are changed until recovery is this near to 1
LEAST_GAIN = 0.005  # of recovery, for a change to stay
ROLE_ROWS = 16  # enough to tell which of a site's paths is its strongest
Change = tuple[list[Node], list[Node]]  # some groups, and those that would take their place


@dataclass(frozen=True)
class Wiring:
    """`circuit` has those of the `groups` that lie between input and logits. `effects` is what each edge carries."""

    groups: list[Node]
    circuit: Circuit
    effects: dict[Edge, float]
    recovery: float

    @property
    def error(self) -> float:
        return abs(self.recovery - 1)


def wire(lab: Lab, worths: Worths, mlps: bool, progress: Callable[[str], None]) -> Wiring:
    """Only the groups are searched. No clear edge is left out to mend recovery, which would flatter the graph."""
    paths, few = Paths(lab, mlps), Paths(lab.select(lab.rows[:: max(1, len(lab) // ROLE_ROWS)]), mlps)
    progress(f"Finding what each of {len(worths)} sites feeds")
    best, tried = _joined(paths, groups_by_role(few, list(worths)), progress), set[frozenset[Node]]()
    while best.error > NEAR:
        changes = chain(_merges(best.groups), _splits(few, best.groups), _drops(best, worths))
        old, new = next(((old, new) for old, new in changes if frozenset(old + new) not in tried), ([], []))
        if not old:
            break
        tried.add(frozenset(old + new))
        other = _joined(paths, [*(node for node in best.groups if node not in old), *new], progress)
        best = other if other.error < best.error - LEAST_GAIN else best
    if not best.effects:
        raise InputError(
            f"{lab.task.name}: no path from the input to the logits has edges that each clearly carry over "
            f"{LEAST_EFFECT} of the gap. Search on more rows, or without edges."
        )
    return best


def _merges(groups: list[Node]) -> Iterator[Change]:
    """Two groups of one kind, position and sign as one, in which edges that are too weak alone add up."""
    for first, second in combinations(groups, 2):
        if len({(node.sites[0].kind, node.sites[0].at, node.sign) for node in (first, second)}) == 1:
            yield [first, second], [group(first.sites + second.sites, first.sign)]


def _splits(paths: Paths, groups: list[Node]) -> Iterator[Change]:
    """A group as two, cut between the layers where that brings out the strongest edge from inside it."""
    for node in groups:
        sites = node.sites
        cuts = [(sites[:n], sites[n:]) for n in range(1, len(sites)) if sites[n - 1].layer < sites[n].layer]
        inner = [(early, late, port) for early, late in cuts for port in paths.ports(early, late)]
        sizes = [abs(effect.share) for effect in paths.effects(inner)]
        if max(sizes, default=0) > LEAST_EFFECT:
            yield [node], [group(half, node.sign) for half in inner[sizes.index(max(sizes))][:2]]


def _drops(wiring: Wiring, worths: Worths) -> Iterator[Change]:
    """A group without a weak site that keeps recovery from 1. As in pruning, a strong one stays whatever its sign."""
    for node in wiring.groups:
        for site in node.sites:
            if abs(worths[site]) < STRONG and worths[site] * (wiring.recovery - 1) > 0:
                rest = [other for other in node.sites if other != site]
                yield [node], [group(rest, node.sign)] if rest else []


def _joined(paths: Paths, groups: list[Node], progress: Callable[[str], None]) -> Wiring:
    """An edge for each port that clearly carries an effect, the strongest first, unless it would close a cycle."""
    pairs = [pair for pair in product([INPUT, *groups], [*groups, LOGITS]) if pair[0] != pair[1]]
    ways = [(start, end, port) for start, end in pairs for port in paths.ports(start.sites, end.sites)]
    measured = zip(ways, paths.effects((start.sites, end.sites, port) for start, end, port in ways), strict=True)
    graph, effects = nx.DiGraph(), {}
    graph.add_nodes_from(node.name for node in (INPUT, *groups, LOGITS))
    for (start, end, port), (share, least) in sorted(measured, key=lambda way: -abs(way[1].share)):
        if least > LEAST_EFFECT and not nx.has_path(graph, end.name, start.name):
            graph.add_edge(start.name, end.name)
            effects[Edge(start.name, end.name, port, -1 if share < 0 else 1)] = share
    between = {INPUT.name, *nx.descendants(graph, INPUT.name)} & {LOGITS.name, *nx.ancestors(graph, LOGITS.name)}
    effects = {edge: share for edge, share in effects.items() if {edge.sender, edge.receiver} <= between}
    nodes = {node.name: node for node in (INPUT, *groups, LOGITS)}
    order = nx.lexicographical_topological_sort(graph, lambda name: nodes[name].sites[0].order)
    circuit = Circuit(tuple(nodes[name] for name in order if name in between), tuple(effects), direct=paths.mlps)
    recovery = paths.recovery(circuit) if effects else 0.0
    progress(f"{counted(len(circuit.parts), 'group')} with {counted(len(effects), 'edge')}: recovery {recovery:.2f}")
    return Wiring(groups, circuit, effects, recovery)
