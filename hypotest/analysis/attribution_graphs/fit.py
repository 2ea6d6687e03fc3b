"""Whether a graph that was read from a file is of this model and these transcoders."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import networkx as nx
import numpy as np

from hypotest.analysis import sae
from hypotest.core.errors import InputError, located
from hypotest.core.graph import as_written
from hypotest.core.sites import split_position
from hypotest.data.circuits.units import Unit, features_by_site
from hypotest.lab.lab import Lab
from hypotest.models.names import short_name

OTHER_MODEL = "Name the model on which it was found, with --model (in Python, model=)."


def check_fits(graph: nx.DiGraph, lab: Lab, *, insist: bool = False, activations: bool = True) -> None:
    """Raise if the graph's file tells of another model or dictionary, or of prompts of another length.

    `insist` skips the comparison of names, for a model or transcoders that go by another. `activations` runs the
    file's prompt, to see that its features are about as active as it says. Nothing else loads any weights.
    """
    viewer, layers = graph.graph.get("viewer", {}), graph.graph.get("layers")
    if layers not in (None, lab.architecture.layers):
        of = f" ({viewer['scan']})" if "scan" in viewer else ""
        raise InputError(
            f"the graph{of} is of a model with {layers} layers, and this one has {lab.architecture.layers}. "
            + OTHER_MODEL
        )
    _check_tokens(viewer, lab)
    for node in as_written(graph).nodes:
        if (transcoder := node.attributes.get("transcoder")) is not None:
            if not insist:
                _check_names(viewer, lab.model.name, sae.name_of(transcoder))
            with located(f"node {node.name!r}"):
                for site, features in features_by_site(node).items():
                    sae.validate_transcoder(transcoder, site, lab.architecture, features)
        if "ids" in viewer and any(site.at and not split_position(site.at)[0] for site in node.sites):
            _check_lengths(viewer, lab)
    if activations:
        _check_encoders(graph)
    if activations and None not in viewer.get("ids", [None]):
        _check_activations(graph, lab.on_tokens([viewer["ids"]]))


def _check_encoders(graph: nx.DiGraph) -> None:
    """Our own files hold a few weights of each layer's encoder."""
    marks, loaded = graph.graph.get("viewer", {}).get("encoders") or {}, cache(sae.load_transcoders)
    for node in as_written(graph).nodes:
        for site in node.sites if "transcoder" in node.attributes else ():
            own = loaded(node.attributes["transcoder"]).layers[site.layer].mark
            if not np.allclose(own, marks.get(str(site.layer), own), rtol=0.02, atol=1e-6):
                raise InputError(
                    f"the graph was made with another transcoder of {site.component}, whose features are not this "
                    "one's. Name the set that it was made with (--transcoder)."
                )


def _check_activations(graph: nx.DiGraph, lab: Lab) -> None:
    """Half of them must be within a factor of 2, which leaves room for rounding and for a feature at its threshold."""
    viewer, ratios = graph.graph["viewer"], []
    loaded = cache(lambda transcoder: sae.load_transcoders(transcoder, lab.model.device))
    attached = cache(lambda transcoder, site: sae.attach_transcoder(lab, loaded(transcoder), site, insist=True))
    for node in as_written(graph).nodes:
        for site, features in features_by_site(node).items() if "transcoder" in node.attributes else ():
            if not features or site.at not in viewer["positions"]:
                continue
            place, dictionary = (
                viewer["positions"].index(site.at),
                attached(node.attributes["transcoder"], site.component),
            )
            found = dictionary.encode(lab.read(dictionary.reads)[:, place], features)[0].tolist()
            for feature, activation in zip(features, found, strict=True):
                member = viewer.get("members", {}).get(Unit("feature", site.layer, place, feature).name)
                if stated := member[1] if member else graph.nodes.get(node.name, {}).get("weight"):
                    ratios.append(activation / stated)
    if 2 * (alike := sum(0.5 <= ratio <= 2 for ratio in ratios)) < len(ratios):
        raise InputError(
            f"on the graph's own prompt, only {alike} of {len(ratios)} features are about as active as its file says, "
            "so it is of another dictionary or model. Name those that it was made with (--transcoder, --model)."
        )


def _check_names(viewer: Mapping[str, Any], model: str, transcoder: str) -> None:
    """`scan` names the model in Neuronpedia's files, and the transcoders in circuit-tracer's."""
    ours = {"model": [model], "transcoder": [transcoder], "scan": [model, transcoder]}
    for key, names in ours.items():
        theirs = viewer.get(key)
        if theirs and _plain(theirs) not in map(_plain, names):
            raise InputError(
                f"the graph is of {theirs} (its {key}), and this is the model {model} with the transcoders "
                f"{transcoder}. Features mean nothing in another dictionary or model. If only the names differ, pass "
                "--insist (in Python, insist=True)."
            )


def _plain(name: str) -> str:
    return short_name(name.partition("@")[0])


def _check_tokens(viewer: Mapping[str, Any], lab: Lab) -> None:
    """Viewers write a newline, a tab and a return as arrows."""
    tokenizer, arrows = lab.model.tokenizer, str.maketrans("\n\t\r", "⏎→↵")
    for place, token in enumerate(viewer.get("ids", ())):
        if token is None:
            continue
        theirs, ours = viewer["tokens"][place], tokenizer.decode([token]) if token < len(tokenizer) else None
        if ours is None or ours.translate(arrows).strip() != theirs.translate(arrows).strip():
            here = "does not exist" if ours is None else f"is {ours!r}"
            raise InputError(f"the graph's token {token} is {theirs!r}, and in this tokenizer it {here}. {OTHER_MODEL}")


def _check_lengths(viewer: Mapping[str, Any], lab: Lab) -> None:
    length = len(viewer["tokens"]) - (viewer["positions"][0] == "BOS")
    for row in lab.rows.tolist():
        if (own := (encoded := lab.prompts.encoded[row]).length - encoded.bos) != length:
            raise InputError(
                f"{lab.task.place(row)} has {own} tokens, and the graph's prompt {viewer['prompt']!r} has {length}, so "
                "its positions would mean other tokens. Give prompts of that shape, or name the nodes' positions."
            )
