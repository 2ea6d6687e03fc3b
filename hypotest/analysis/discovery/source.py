"""A discovery as the text of a hypothesis file. All that comes from the user goes in as a string literal."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from hypotest.analysis.discovery.graphs import edge_attributes
from hypotest.analysis.discovery.search import Discovery
from hypotest.core.circuit import Edge
from hypotest.core.sites import parse_site
from hypotest.data.prompts import Prompt

TEMPLATE = '''"""Found by hypotest discover, and not yet tested: `hypotest run` tests it on other prompts.

{about}
"""

{imports}import networkx as nx

import hypotest as ht

{transcoder}graph = nx.{graph}({attributes})
{parts}

discovered = ht.Hypothesis(
    {statement},
    model={model},{settings}
    task={task},
    graph=graph,
    claims=[{claims}],
    found_on=[
{found_on}
    ],
)
'''
ABOUT = """On the {rows} rows in found_on, it recovers {recovery:.2f} of the gap. Beside each component is the
recovery that the circuit loses there without it."""
ABOUT_FEATURES = """Each score estimates the share of the gap that resampling costs, on the rows in found_on.
Each weight is what the sender adds to the receiver before its activation function, on average on the clean prompts."""
ABOUT_EDGES = """
That is with all its components joined in every way. Beside each edge is what noising it costs the whole model."""
HERE = "Path(__file__).resolve().parent"


def hypothesis_file(found: Discovery, file: Path, origin: Path | str) -> str:
    """The text to save as `file`. `origin` is the task's prompt file, or the name of its generator in `ht.tasks`."""
    hypothesis, task = found.hypothesis, found.hypothesis.task
    folder = Path(hypothesis.model).is_dir()
    arguments = ["bos=False"] * (not task.bos)
    if isinstance(origin, Path):
        arguments = [_beside(origin, file), *arguments, *[f"join={_literal(task.join)}"] * (task.join != " ")]
        arguments += [f"columns={task.columns!r}"] * bool(task.columns)
    maker = "Task.from_file" if isinstance(origin, Path) else f"tasks.{origin}"
    settings = hypothesis.model_options | {"metric": hypothesis.metric}
    if hypothesis.backend == "auto":
        del settings["backend"]
    groups = [name for name, attributes in hypothesis.graph.nodes(data=True) if attributes]
    transcoder = hypothesis.graph.nodes[groups[0]].get("transcoder")
    local = transcoder is not None and Path(transcoder).exists()
    if transcoder is None:
        about, source = ABOUT + ABOUT_EDGES * bool(found.effects), ""
        parts = [*(_node(found, name) for name in groups), *(_edge(*one) for one in found.effects.items())]
    else:
        about, parts = ABOUT_FEATURES, _of_features(hypothesis.graph)
        source = f"TRANSCODER = {_beside(Path(transcoder), file) if local else _literal(transcoder)}\n\n"
    return TEMPLATE.format(
        about=about.format(rows=len(found.found_on), recovery=found.recovery),
        transcoder=source,
        imports="from pathlib import Path\n\n" * (folder or local or isinstance(origin, Path)),
        attributes=", ".join(_arguments(hypothesis.graph.graph)),
        graph=type(hypothesis.graph).__name__,
        parts="\n".join(parts),
        claims=", ".join(map(_literal, hypothesis.claims)),
        statement=_literal(hypothesis.statement),
        model=_beside(Path(hypothesis.model), file) if folder else _literal(hypothesis.model),
        task=f"ht.{maker}({', '.join(arguments)})",
        settings="".join(f"\n    {name}={_literal(str(value))}," for name, value in settings.items() if value),
        found_on="\n".join(f"        {_literal(prompt)}," for prompt in found.found_on),
    )


def _node(found: Discovery, name: str) -> str:
    attributes = dict(found.hypothesis.graph.nodes[name])
    sites = {text: parse_site(text).placed(attributes.get("at")) for text in attributes.pop("components")}
    lines = [f"{_literal(name)},", *(f"{key}={_literal(value)}," for key, value in attributes.items()), "components=["]
    lines += [f"    {_literal(text)},  # {found.worths[site]:+.3f}" for text, site in sites.items()]
    return "\n    ".join(["graph.add_node(", *lines, "],"]) + "\n)"


def _edge(edge: Edge, effect: float) -> str:
    attributes = (f"{key}={_literal(value)}" for key, value in edge_attributes(edge).items())
    arguments = ", ".join([_literal(edge.sender), _literal(edge.receiver), *attributes])
    return f"graph.add_edge({arguments})  # {effect:+.3f}"


def _of_features(graph: nx.DiGraph) -> list[str]:
    lines = []
    for name, attributes in graph.nodes(data=True):
        if attributes:
            own = _arguments({key: value for key, value in attributes.items() if key != "transcoder"})
            listed = [_literal(name), "transcoder=TRANSCODER", *own]
            lines += ["graph.add_node(", *(f"    {one}," for one in listed), ")"]
    for sender, receiver, attributes in graph.edges(data=True):
        lines.append(f"graph.add_edge({', '.join([_literal(sender), _literal(receiver), *_arguments(attributes)])})")
    return lines


def _arguments(attributes: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in attributes.items()]


def _beside(path: Path, file: Path) -> str:
    """The path as seen from the file, so that it holds in any working directory, and when both are moved together."""
    return f"{HERE} / {_literal(Path(os.path.relpath(path.resolve(), file.resolve().parent)).as_posix())}"


def _literal(text: Prompt) -> str:
    if not isinstance(text, str):
        return repr(text.as_list())
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'
