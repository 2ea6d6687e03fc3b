"""The attributes of a node of features: `sae` or `transcoder`, with `features` and `clamp`, or with `error`."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import hypotest as ht

ROLE = "features"
BOTH = "a feature node needs both sae= and features=[...], or transcoder= in place of sae=, or error=True."


def is_error(node: ht.Node) -> bool:
    return bool(node.attributes.get("error"))


def dictionary_of(node: ht.Node) -> Any:
    return node.attributes.get("sae", node.attributes.get("transcoder"))


def features_of(node: ht.Node) -> dict[ht.Site, tuple[int, ...]]:
    """By site. This calls a function that chooses them. An error node has none."""
    if is_error(node):
        return dict.fromkeys(node.sites, ())
    given = node.attributes["features"]
    listed = _checked(given(), node) if callable(given) else given
    found = {site: listed[str(site)] if isinstance(listed, Mapping) else listed for site in node.sites}
    if (count := sum(map(len, found.values()))) != node.attributes.get("count", count):
        raise ht.InputError(f"node {node.name!r} has count={node.attributes['count']}, and {count} features.")
    return found


def _indices(given: Any) -> tuple[int, ...]:
    if not (features := ht.Attribute.listed(given)):
        raise ht.InputError(BOTH)
    if not all(isinstance(index, Integral) and int(index) >= 0 for index in features):
        raise ht.InputError(f"features are indices from 0, not {list(features)}.")
    return features


def _checked(given: Any, node: ht.Node) -> tuple[int, ...] | dict[str, tuple[int, ...]]:
    """A list for a node of one component, or else a list for each site. A site without a position is any of them."""
    if not isinstance(given, Mapping):
        if len({site.component for site in node.sites}) > 1:
            raise ht.InputError(f"each site has its own features, as in features={{'{node.sites[0]}': [3, 5], ...}}.")
        return _indices(given)
    named = {ht.Site.parse(str(site)): _indices(features) for site, features in given.items()}
    for site in named.keys() - {*node.sites, *(site.component for site in node.sites)}:
        raise ht.InputError(f"features names {site}, which is not one of the node's sites.")
    if lacking := [site for site in node.sites if site not in named and site.component not in named]:
        raise ht.InputError(f"features lists none for {lacking[0]}.")
    return {str(site): named.get(site) or named[site.component] for site in node.sites}


def _read_dictionary(dictionary: Any, node: ht.Node) -> Any:
    if "sae" in node.attributes and "transcoder" in node.attributes:
        raise ht.InputError("sae and transcoder cannot go on one node.")
    if "features" not in node.attributes and not is_error(node):
        raise ht.InputError(BOTH)
    if "transcoder" in node.attributes and any(site.kind != "mlp" for site in node.sites):
        raise ht.InputError("a transcoder's features go on MLPs, such as m8.")
    if any(site.kind in ("input", "logits") for site in node.sites):
        raise ht.InputError("SAE features go on a site such as a resid, an MLP or an attention output.")
    return dictionary


def _of_features(name: str, node: ht.Node) -> None:
    if dictionary_of(node) is None:
        raise ht.InputError(BOTH)
    if is_error(node):
        raise ht.InputError(f"an error node has no {name}. Give the features a node of their own.")


def _read_features(given: Any, node: ht.Node) -> Any:
    _of_features("features", node)
    return given if callable(given) else _checked(given, node)


def _read_clamp(clamp: Any, node: ht.Node) -> Real:
    _of_features("clamp", node)
    if not isinstance(clamp, Real) or not math.isfinite(clamp):
        raise ht.InputError(f"clamp is a finite number, not {clamp!r}.")
    return clamp


def _read_count(count: Any, node: ht.Node) -> int:
    _of_features("count", node)
    if not isinstance(count, Integral) or int(count) < 1:
        raise ht.InputError(f"count is how many features the node's function gives, not {count!r}.")
    return int(count)


def _read_error(error: Any, node: ht.Node) -> bool:
    if not isinstance(error, bool):
        raise ht.InputError(f"error is True or False, not {error!r}.")
    if dictionary_of(node) is None:
        raise ht.InputError("an error node names the dictionary that misses it, with sae= or transcoder=.")
    return error


def _recorded(given: Any) -> Any:
    chosen = given() if callable(given) else given
    if isinstance(chosen, Mapping):
        return {str(site): _recorded(features) for site, features in chosen.items()}
    return [*map(int, ht.Attribute.listed(chosen))]


ATTRIBUTES = (
    *(
        ht.Attribute(
            name, _read_dictionary, role=ROLE, needs_check=False, record=lambda _: None, between_positions=True
        )
        for name in ("sae", "transcoder")
    ),
    ht.Attribute("features", _read_features, needs_check=False, record=_recorded),
    ht.Attribute("clamp", _read_clamp, needs_check=False, record=float),
    ht.Attribute("count", _read_count, needs_check=False, record=lambda _: None),
    ht.Attribute("error", _read_error, needs_check=False, record=lambda error: error or None),
)
