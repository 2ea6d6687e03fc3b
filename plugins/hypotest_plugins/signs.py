"""A threshold for a node or an edge that may work against the answer."""

from typing import Any


def limits(sign: int, threshold: float) -> dict[str, Any]:
    """As `ht.Check` takes it: the effect must go past the threshold on the sign's side."""
    return {"above": threshold} if sign > 0 else {"below": -threshold}
