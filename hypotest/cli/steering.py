"""What `sweep steering` steers along, and how it scores."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypotest.cli.options import quiet_stdout
from hypotest.core.errors import InputError
from hypotest.core.wording import listed

if TYPE_CHECKING:
    from hypotest.analysis.direction import Direction
    from hypotest.data.task import Task
    from hypotest.experiments.hypothesis import Hypothesis
    from hypotest.lab.lab import Lab

TEXT_MEGABYTES = 10


def hypothesis_of(target: str, others: dict[str, Any]) -> Hypothesis:
    """The first in a file or a bundled example, unless one is named. It takes the place of the `others`."""
    from hypotest.cli.targets import hypotheses_of

    if stray := [option for option, value in others.items() if value]:
        raise InputError(f"--hypothesis gives the task, the metric and the direction, so leave out {listed(stray)}.")
    bundled = not Path(target.partition("::")[0]).suffix
    with quiet_stdout():
        found = hypotheses_of(None if bundled else [target], [target] if bundled else None, "", None, None, [])
    return next(iter(found.values()))


def lab_of(stated: Hypothesis, rows: Task, model: str | None, settings: dict[str, Any]) -> tuple[Lab, Direction, str]:
    """A lab as the hypothesis would have, but for what the options set; its direction; and that one's position."""
    from hypotest.lab.lab import Lab

    nodes = [node for node in stated.circuit.nodes if "direction" in node.attributes]
    if len(nodes) != 1:
        raise InputError(f"{stated.place}: sweep steering takes one node with a direction, not {len(nodes)}.")
    own = {} if model else {**stated.model_options, "tokenizer": stated.tokenizer}
    given = {name: value for name, value in settings.items() if value not in (None, "auto")}
    lab = Lab(model or stated.model, rows, metric=stated.metric, **own | given)
    return (
        lab,
        nodes[0].attributes["direction"],
        nodes[0].sites[0].at or ("BOS:" if lab.prompts.encoded[0].bos else "0:"),
    )


def direction_of(vector: Path | None, positive: Path | None, negative: Path | None) -> Direction | None:
    from hypotest.analysis.direction import Direction
    from hypotest.core.input_files import read_text, reading

    if (positive is None) != (negative is None) or (vector and positive):
        raise InputError("give the direction as --vector FILE, or as both --positive FILE and --negative FILE.")
    if positive is None or negative is None:
        return Direction.load(vector) if vector else None

    def lines(file: Path) -> list[str]:
        with reading(file, TEXT_MEGABYTES):
            if not (texts := [line.strip() for line in read_text(file).splitlines() if line.strip()]):
                raise InputError("it has no text.")
        return texts

    return Direction(lines(positive), lines(negative))
