"""Node attributes that plugins declare, and how a circuit's nodes are checked against them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

from hypotest.core.circuit import Circuit, Node
from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import Site

BUILT_IN = ("components", "at", "sign")
NOTES = ("label", "note", "score", "weight")  # allowed anywhere, and without effect
RESERVED = (*BUILT_IN, *NOTES, "name", "role", "sites", "layers", "attributes")  # the last are a NodeRecord's own


@dataclass(frozen=True)
class Attribute:
    """A node attribute that an experiment reads, as `node.attributes[name]`.

    `read(value, node)` checks what the user wrote, and returns what experiments see.
    """

    name: str
    read: Callable[[Any, Node], Any] = lambda value, _: value
    _: KW_ONLY
    role: str | None = None  # a node that has it takes this role, and is no longer one of the circuit's parts
    needs_check: bool = True  # name it beside the verdict, unless some check `covers` it
    record: Callable[[Any], Any] = lambda value: value  # what the record and the store's key hold; None for nothing
    positions: Callable[[Any], Iterable[str]] = lambda _: ()  # those that it names, which every row must have
    held_out: Callable[[Any], Iterable[str]] = lambda _: ()  # clean prompts that it was fitted on, never to be tested
    between_positions: bool = False  # its experiment can follow an edge at the node from one position to a later one

    def __post_init__(self) -> None:
        if self.name in RESERVED:
            raise InputError(f"the node attribute {self.name!r} is hypotest's own. Choose another name.")

    @staticmethod
    def choose(node: Node, kind: str, given: object, choices: Iterable[str]) -> None:
        """Raise an error that names the node and the nearest choice, unless `given` is one of `choices`."""
        with located(f"node {node.name!r}"):
            choose(kind, given, choices)

    @staticmethod
    def listed(value: Any) -> tuple[Any, ...]:
        """A name, a number or a flat list of them, as a sorted tuple without repeats."""
        value = value.tolist() if hasattr(value, "tolist") else value
        items = value if isinstance(value, list | tuple | range | set | frozenset) else [value]
        if not all(isinstance(item, str | Real) for item in items):
            raise InputError(f"expected a name, a number or a flat list of them, not {value!r}.")
        return tuple(sorted(set(items), key=lambda item: (isinstance(item, str), item)))


def declared_by(experiments: Iterable[Any]) -> dict[str, Attribute]:
    """The experiments' `node_attributes`, by name. Two may share one, by listing the same object."""
    found: dict[str, Attribute] = {}
    owners: dict[str, str] = {}
    for experiment in experiments:
        listed = experiment.node_attributes
        if not isinstance(listed, tuple | list) or not all(isinstance(item, Attribute) for item in listed):
            raise InputError(f"node_attributes of {experiment.name} must be a tuple of ht.Attribute, not {listed!r}.")
        for attribute in listed:
            owner = owners.setdefault(attribute.name, experiment.name)
            if found.setdefault(attribute.name, attribute) != attribute:
                raise InputError(
                    f"experiments {owner} and {experiment.name} both declare the node attribute {attribute.name!r}."
                )
    return found


def with_attributes(circuit: Circuit, declared: Mapping[str, Attribute]) -> Circuit:
    """The circuit with its nodes' attributes checked and read, and with the roles that they give."""
    nodes = []
    for node in circuit.nodes:
        with located(f"node {node.name!r}"):
            nodes.append(_read(node, declared))
    _refuse_opposite_signs(nodes)
    return replace(circuit, nodes=tuple(nodes))


def recorded(node: Node, declared: Mapping[str, Attribute]) -> dict[str, Any]:
    """What stands for the node's attributes in the record and in the store's key."""
    values = {name: declared[name].record(value) for name, value in node.attributes.items()}
    return {name: value for name, value in values.items() if value is not None}


def _read(node: Node, declared: Mapping[str, Attribute]) -> Node:
    """An attribute that is None counts as left out."""
    for name in node.attributes:
        choose("node attribute", name, [*BUILT_IN, *declared, *NOTES])
    node = replace(node, attributes={name: value for name, value in node.attributes.items() if value is not None})
    values = {name: declared[name].read(value, node) for name, value in sorted(node.attributes.items())}
    roles = {role: name for name in values if (role := declared[name].role)}
    if len(roles) > 1:
        raise InputError(f"{' and '.join(roles.values())} cannot go on one node.")
    return replace(node, attributes=values, claimed_as=next(iter(roles), None))


def _refuse_opposite_signs(nodes: list[Node]) -> None:
    owners: dict[Site, Node] = {}
    for node in nodes:
        for site in node.sites if node.role == "part" else ():
            if (other := owners.setdefault(site, node)).sign != node.sign:
                raise InputError(f"{site} is in {other.name!r} and in {node.name!r}, with opposite signs.")
