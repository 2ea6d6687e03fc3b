"""The attributes of a node of SAE features: `sae`, `features` and `clamp`."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import hypotest as ht

BOTH = "an SAE feature node needs both sae= and features=[...]."


def chosen(features: Any) -> Iterable[int]:
    """`features` may be a function that chooses them, which is called only when they are needed."""
    return features() if callable(features) else features


def _read_sae(sae: Any, node: ht.Node) -> Any:
    if "features" not in node.attributes:
        raise ht.InputError(BOTH)
    if len(node.sites) != 1 or node.sites[0].kind not in ("resid", "mlp", "attention"):
        raise ht.InputError("SAE features go on a node of one site: a resid, an MLP or an attention output such as a9.")
    return sae


def _read_features(given: Any, node: ht.Node) -> Any:
    features = given if callable(given) else ht.Attribute.listed(given)
    if "sae" not in node.attributes or not features:
        raise ht.InputError(BOTH)
    if not callable(features) and not all(isinstance(index, Integral) and int(index) >= 0 for index in features):
        raise ht.InputError(f"features are indices from 0, not {list(features)}.")
    return features


def _read_clamp(clamp: Any, node: ht.Node) -> Real:
    if "sae" not in node.attributes:
        raise ht.InputError(BOTH)
    if not isinstance(clamp, Real) or not math.isfinite(clamp):
        raise ht.InputError(f"clamp is a finite number, not {clamp!r}.")
    return clamp


ATTRIBUTES = (
    ht.Attribute("sae", _read_sae, needs_check=False, record=lambda _: None),
    ht.Attribute(
        "features", _read_features, role="features", needs_check=False, record=lambda given: [*map(int, chosen(given))]
    ),
    ht.Attribute("clamp", _read_clamp, needs_check=False, record=float),
)
