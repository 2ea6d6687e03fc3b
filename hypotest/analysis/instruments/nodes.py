"""Attribution patching of heads and MLPs: the gradient times the change that a patch would make."""

from collections.abc import Iterable

import numpy as np

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import SHARE, Gap, patching_of
from hypotest.analysis.instruments.gradients import attributed, method, verified
from hypotest.analysis.instruments.layout import Position, Positions
from hypotest.analysis.instruments.readout import TOP, Readout
from hypotest.core.edits import Edits, Patch, flattened
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site, parse_position
from hypotest.lab.lab import Lab


def first_order(
    lab: Lab,
    positions: Position | Iterable[Position | None] | None = None,
    *,
    on: str = "corrupt",
    source: str = "clean",
    edits: Edits = None,
    steps: int = 0,
) -> dict[Site, float]:
    """For every head and MLP at each position, the first-order effect of adding `Patch(site, source)` to the edits.

    An effect is the change in the mean metric over the gap, so it is negative where the patch hurts. The position
    None means all tokens together. `steps` asks for integrated gradients.
    """
    listed = [positions] if positions is None or isinstance(positions, str | int) else positions
    parsed = [None if at is None else parse_position(at) for at in listed]
    if parsed and not lab.task.has_corrupt:  # The gap is 1.
        sites = _components(lab, parsed)
        return dict(zip(sites, lab.attribute(sites, on, source, edits, steps).mean(1).tolist(), strict=True))
    return _first_order(lab, parsed, on, source, flattened(edits), steps)[0] if parsed else {}


def attribute_nodes(
    lab: Lab,
    at: Position | None = None,
    *,
    by_position: bool = False,
    positions: Positions = None,
    direction: str = "denoise",
    steps: int = 0,
    verify: int = TOP,
) -> Readout:
    """Estimate the effect of patching each head and MLP, and patch the `verify` largest exactly.

    `by_position`, or a list of `positions`, gives one estimate for each position.
    """
    lab, patching = lab.distinct(), patching_of(direction)
    check_count("verify", verify)
    grid = layout.by_head(lab, at, mlps=True)
    if by_position or positions is not None:
        if at is not None:
            raise InputError("give one position as at, or several as positions, not both.")
        grid = layout.by_position(lab, grid.sites, positions)
    listed = list(dict.fromkeys(site.at for site in grid.sites))
    effects, gap = _first_order(lab, listed, patching.on, patching.source, None, steps)
    values = [patching.sign * effects[site] for site in grid.sites]
    readout = grid.readout(f"Attribution to heads and MLPs ({method(patching, steps)}{grid.where})", SHARE, values)
    return verified(readout, gap, patching, verify, lambda index: Patch(grid.sites[index], patching.source))


def _components(lab: Lab, positions: list[str | None]) -> list[Site]:
    return [site.placed(position) for position in positions for site in layout.by_head(lab, mlps=True).sites]


def _first_order(
    lab: Lab, positions: list[str | None], on: str, source: str, edits: Edits, steps: int
) -> tuple[dict[Site, float], Gap]:
    sites = _components(lab, positions)
    chunks = [lab] if edits else lab.chunks()  # an edit may hold a value for each of the lab's prompts
    effects, gap = attributed(lab, chunks, lambda chunk: chunk.attribute(sites, on, source, edits, steps))
    return dict(zip(sites, (np.hstack(effects).mean(1) / gap.mean).tolist(), strict=True)), gap
