"""What ACDC's `save_subgraph` writes: (receiver hook, index, sender hook, index) to whether the edge is kept."""

import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

from hypotest.core.errors import InputError, located, unknown
from hypotest.data.circuits.edges import graph_of, parse_wire

# TransformerLens's hooks, without their block, as the two ends of an edge's name.
_SENDERS = {"attn.hook_result": "a{0}.h{1}", "hook_mlp_out": "m{0}", "hook_resid_pre": "input", "hook_embed": "input"}
_RECEIVERS = {
    **{f"hook_{port}_input": f"a{{0}}.h{{1}}<{port}>" for port in "qkv"},
    "hook_attn_in": "a{0}.h{1}",
    "hook_mlp_in": "m{0}",
    "hook_resid_mid": "m{0}",
    "hook_resid_post": "logits",
}
# An edge that ends at one of these runs inside a head or an MLP.
_PORTS = ("attn.hook_q", "attn.hook_k", "attn.hook_v")
_INSIDE = (*_PORTS, "attn.hook_result", "hook_mlp_out")


def from_subgraph(subgraph: Mapping[tuple[Any, ...], Any], top: int | None) -> nx.DiGraph:
    """Edges from the position embedding are dropped too: it is the same on clean and corrupt prompts."""
    # A port that is cut off from its head carries nothing, whatever enters it.
    cut = {key[2:] for key, kept in subgraph.items() if str(key[0]).endswith(_PORTS) and not kept}
    wires = []
    for key, kept in subgraph.items():
        receiver, receiver_index, sender, sender_index = key
        if not str(receiver).endswith(_INSIDE) and sender != "hook_pos_embed":
            with located(f"entry {key}"):
                name = f"{_end(sender, sender_index, _SENDERS)}->{_end(receiver, receiver_index, _RECEIVERS)}"
                wires.append(parse_wire(name, kept=key[:2] not in cut and kept))
    return graph_of(wires, top, **_layers(subgraph))


def _layers(subgraph: Mapping[tuple[Any, ...], Any]) -> dict[str, int]:
    """The output is the stream after the model's last block."""
    outputs = (re.fullmatch(r"blocks\.(\d+)\.hook_resid_post", str(receiver)) for receiver, *_ in subgraph)
    blocks = sorted({int(output[1]) for output in outputs if output})
    if len(blocks) > 1:
        raise InputError(f"edges enter hook_resid_post of blocks {blocks}, and only the last block's is the output.")
    return {"layers": blocks[0] + 1} if blocks else {}


def _end(hook: Any, index: Any, names: Mapping[str, str]) -> str:
    """An index is (None,) for a whole tensor, and (None, None, head) for one head at every position."""
    block = re.fullmatch(r"blocks\.(\d+)\.(.+)", str(hook))
    layer, point = (int(block[1]), block[2]) if block else (0, hook)
    if point not in names:
        raise unknown("hook", point, names)
    if point == "hook_resid_pre" and layer > 0:
        raise InputError(f"{hook} is not the input, which is blocks.0.hook_resid_pre.")
    if not isinstance(index, tuple) or not index or any(axis is not None for axis in index[:2]):
        raise InputError(f"the index {index!r} is neither (None,) nor (None, None, head).")
    return names[point].format(layer, index[-1])
