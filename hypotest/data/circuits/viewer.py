"""Reads the JSON of an attribution graph, as circuit-tracer and Neuronpedia write it for their viewer."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, NotRequired

from pydantic import AllowInfNan, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import parse_position
from hypotest.data.circuits.units import Link, Unit

KINDS = {
    "cross layer transcoder": "feature",
    "mlp reconstruction error": "error",
    "embedding": "token",
    "logit": "logit",
}
# What circuit-tracer puts before a prompt: the BOS or, for a tokenizer without one, its padding or end token.
STARTS = (
    "<bos>",
    "<s>",
    "<|endoftext|>",
    "<|begin_of_text|>",
    "<|startoftext|>",
    "<|im_end|>",
    "<pad>",
    "<eos>",
    "</s>",
)


class _Own(TypedDict, total=False):
    """What hypotest adds to the metadata. `mlps` lists the error nodes that stand for a whole MLP."""

    model: str
    transcoder: str
    positions: list[str]
    rows: int
    encoders: dict[str, list[float]]
    mlps: list[str]


class _Metadata(TypedDict):
    scan: str
    prompt: str
    prompt_tokens: Annotated[list[str], Field(min_length=1)]
    schema_version: NotRequired[int | None]
    node_threshold: NotRequired[float | None]
    info: NotRequired[dict[str, Any] | None]
    hypotest: NotRequired[_Own]


class _Node(TypedDict):
    node_id: str
    feature_type: str
    layer: str | int
    ctx_idx: Annotated[int, Field(ge=0)]
    feature: NotRequired[Annotated[int, Field(ge=-1)] | None]
    clerp: NotRequired[str | None]
    activation: NotRequired[float | None]
    influence: NotRequired[float | None]
    token_prob: NotRequired[float | None]


class _Link(TypedDict):
    source: str
    target: str
    weight: Annotated[float, AllowInfNan(False)]


class _Choices(TypedDict, total=False):
    pinnedIds: list[str] | None
    supernodes: list[Annotated[list[str], Field(min_length=1)]] | None
    clerps: list[tuple[str, str]] | None


class _File(TypedDict):
    metadata: _Metadata
    qParams: NotRequired[_Choices | None]
    nodes: Annotated[list[_Node], Field(min_length=1)]
    links: list[_Link]


class Contents(NamedTuple):
    """`pinned` and each of the labelled `supernodes` hold units' numbers."""

    units: list[Unit]
    links: list[Link]
    layers: int | None
    viewer: dict[str, Any]
    pinned: list[int]
    supernodes: list[tuple[str, list[int]]]


def contents_of(data: Any) -> Contents:
    try:
        file = TypeAdapter(_File).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"in this attribution graph, {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    metadata, choices = file["metadata"], file.get("qParams") or {}
    if (version := metadata.get("schema_version") or 0) not in (0, 1):
        raise InputError(f"its schema_version is {version}, and hypotest reads 0 and 1.")
    paired = bool(version) or all(_looks_paired(node) for node in file["nodes"])
    units, numbers = list[Unit](), dict[str, list[int]]()
    labels, whole = dict(choices.get("clerps") or ()), set(metadata.get("hypotest", {}).get("mlps", ()))
    for node in file["nodes"]:
        with located(f"node {(name := node['node_id'])!r}"):
            unit = _unit(node, paired, len(metadata["prompt_tokens"]))
        numbers.setdefault(name, []).append(len(units))
        units.append(unit._replace(kind="mlp" if name in whole else unit.kind, label=labels.get(name, unit.label)))
    if len({unit.name for unit in units}) < len(units):
        raise InputError("two of its nodes are the same feature, error or token at the same position.")

    def known(ids: list[str], owner: str) -> list[int]:
        if missing := [name for name in ids if name not in numbers]:
            raise InputError(f"{owner} has the node {missing[0]!r}, which is not among the file's nodes.")
        return [numbers[name][0] for name in dict.fromkeys(ids)]

    return Contents(
        units,
        list(_links(file["links"], numbers, units)),
        _layers(units),
        _described(metadata, units),
        known(choices.get("pinnedIds") or [], "pinnedIds"),
        [(label, known(ids, f"the supernode {label!r}")) for label, *ids in choices.get("supernodes") or ()],
    )


def _unpaired(number: int) -> tuple[int, int]:
    """The layer and the index whose Cantor pairing this is."""
    diagonal = (math.isqrt(8 * number + 1) - 1) // 2
    index = number - diagonal * (diagonal + 1) // 2
    return diagonal - index, index


def _in_id(node: _Node) -> int | None:
    """The middle of an id LAYER_NUMBER_POSITION."""
    found = re.fullmatch(rf"{re.escape(str(node['layer']))}_(\d{{1,18}})_{node['ctx_idx']}", node["node_id"])
    return int(found[1]) if found else None


def _looks_paired(node: _Node) -> bool:
    """Some files pair their features, state no schema, and have ids of another form."""
    if KINDS.get(node["feature_type"]) != "feature":
        return True
    return _in_id(node) is None and str(_unpaired(max(node.get("feature") or 0, 0))[0]) == str(node["layer"])


def _unit(node: _Node, paired: bool, length: int) -> Unit:
    choose("feature_type", node["feature_type"], KINDS)
    kind, place, number = KINDS[node["feature_type"]], node["ctx_idx"], node.get("feature")
    if place >= length:
        raise InputError(f"its ctx_idx is {place}, and the prompt has {length} tokens.")
    if kind != "token" and not str(node["layer"]).isdecimal():
        raise InputError(f"its layer is a number from 0, not {node['layer']!r}.")
    layer = -1 if kind == "token" else int(node["layer"]) - (kind == "logit")
    in_id = _in_id(node)
    if kind == "error":
        number = -1
    elif kind == "feature" and paired and number is not None and number >= 0:
        own_layer, number = _unpaired(number)
        if own_layer != layer or in_id not in (None, number):
            raise InputError(f"its feature means {number} of layer {own_layer}, and its id or layer differs.")
    elif in_id is not None or kind == "token":
        number = -1 if in_id is None else in_id
    if number is None or (kind == "feature" and number < 0):
        raise InputError("neither its feature nor its id says which it is.")
    activation = node.get("token_prob") if kind == "logit" else node.get("activation")
    return Unit(kind, layer, place, number, node.get("clerp") or "", activation, node.get("influence"))


def _links(links: list[_Link], numbers: Mapping[str, list[int]], units: list[Unit]) -> Iterator[Link]:
    """An error once had the id 0_LAYER_POSITION, which may be a feature's too.

    The links into a node are in the order of their senders, and that tells the two apart. A link of weight 0 that
    leads nowhere, as in a file that lists every pair of nodes, is dropped.
    """
    order = [(unit.kind == "error", unit.layer, unit.place, unit.number) for unit in units]
    last, seen = dict[int, int](), set()
    for link in links:
        source, target = link["source"], link["target"]
        if source not in numbers or target not in numbers:
            raise InputError(f"the link {source} -> {target} has an end that is not among the file's nodes.")
        receiver = min(numbers[target], key=order.__getitem__)
        senders = [n for n in numbers[source] if _reaches(units[n], units[receiver]) and (n, receiver) not in seen]
        if not senders and not link["weight"]:
            continue
        if not senders:
            raise InputError(f"the link {source} -> {target} is there twice, or not into a later feature or a logit.")
        before = order[last[receiver]] if receiver in last else ()
        sender = last[receiver] = min(senders, key=lambda n: (order[n] <= before, order[n]))
        seen.add((sender, receiver))
        yield sender, receiver, link["weight"]


def _reaches(sender: Unit, receiver: Unit) -> bool:
    later = receiver.kind == "feature" and sender.layer < receiver.layer
    return sender.kind != "logit" and (later or receiver.kind == "logit")


def _layers(units: list[Unit]) -> int | None:
    """circuit-tracer puts the logits at the number of layers plus 1."""
    logits = {unit.layer for unit in units if unit.kind == "logit"}
    last = max((unit.layer for unit in units if unit.kind != "logit"), default=-1)
    return min(logits) if len(logits) == 1 and min(logits) > last else None


def _described(metadata: _Metadata, units: list[Unit]) -> dict[str, Any]:
    tokens, own = metadata["prompt_tokens"], {k: v for k, v in metadata.get("hypotest", {}).items() if k != "mlps"}
    bos = tokens[0].lower() in STARTS
    positions = [*("BOS" if place < bos else str(place - bos) for place in range(len(tokens) - 1)), "END"]
    viewer: dict[str, Any] = {"scan": metadata["scan"], "prompt": metadata["prompt"], "tokens": tokens}
    viewer |= {"positions": positions, "node_threshold": metadata.get("node_threshold")}
    if isinstance(transcoder := (metadata.get("info") or {}).get("transcoder_set"), str):
        viewer["transcoder"] = transcoder
    viewer |= own
    if len(set(map(parse_position, viewer["positions"]))) != len(tokens):
        raise InputError("metadata.hypotest.positions must have a different position for each of the prompt_tokens.")
    if "rows" not in viewer:
        ids = {unit.place: unit.number for unit in units if unit.kind == "token" and unit.number >= 0}
        viewer["ids"] = [ids.get(place) for place in range(len(tokens))]
    return viewer
