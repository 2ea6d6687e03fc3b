"""Questions about a graph's shape, which decide the claims that it can make."""

import hypotest as ht

WHOLE = {"input", "part", "logits"}  # the roles of nodes that stand for all that their sites carry


def isolable(circuit: ht.Circuit) -> bool:
    """The residual stream is the sum of all that came before it, so it cannot be kept while the rest is ablated."""
    return all(site.kind != "resid" for site in circuit.sites())


def roles_of(circuit: ht.Circuit, edge: ht.Edge) -> set[str]:
    return {circuit[edge.sender].role, circuit[edge.receiver].role}
