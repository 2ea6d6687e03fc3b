"""Attribution patching of heads and MLPs: the gradient times the change that a patch would make."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import SHARE, Gap, baselines, distinct, patching_of
from hypotest.analysis.instruments.gradients import check_count, gradient_runs, method, moved, tracked_batches, verified
from hypotest.analysis.instruments.layout import Position, Positions
from hypotest.analysis.instruments.readout import TOP, Readout
from hypotest.backends.program import Point, onwards
from hypotest.core.edits import Edits, Patch, flattened
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_position
from hypotest.lab import passes
from hypotest.lab.lab import Lab
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import named_source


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
    lab, patching = distinct(lab), patching_of(direction)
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


def _first_order(
    lab: Lab, positions: list[str | None], on: str, source: str, edits: Edits, steps: int
) -> tuple[dict[Site, float], Gap]:
    components = layout.by_head(lab, mlps=True).sites
    totals, measured = np.zeros((len(positions), len(components))), []
    for batch in tracked_batches(lab, on):
        masks = np.stack([batch.where(position) for position in positions])
        effects = _token_effects(batch, np.logical_or.reduce(masks), source, edits, steps)
        totals += np.tensordot(masks, effects.cpu().double().numpy())
        measured.append(baselines(batch))
    gap = Gap(lab, measured)
    sites = [component.placed(position) for position in positions for component in components]
    return dict(zip(sites, (totals / len(lab) / gap.mean).ravel().tolist(), strict=True)), gap


def _token_effects(batch: PromptBatch, where: np.ndarray, source: str, edits: Edits, steps: int) -> Tensor:
    """[rows, tokens, components] at the tokens `where`. Each layer's heads come before its MLP."""
    points = [Point(kind, layer) for layer in range(batch.architecture.layers) for kind in ("heads", "mlp")]
    target = named_source(batch, source)
    if not edits:
        where = where & onwards(moved(batch, source))
    total = torch.zeros((), device=batch.engine.network.device)
    for program in gradient_runs(batch, source, steps, edits):
        edited = {point: program.read(point, where) for point in points if edits}
        gradients = passes.program_gradients(batch, program, dict.fromkeys(points, where), batch.lab.metric)
        changes = (target[point] - (edited[point].dense() if edits else program.base[point]) for point in points)
        effects = [(gradients[point] * change).sum(-1) for point, change in zip(points, changes, strict=True)]
        total = total + torch.cat([effect.reshape(*where.shape, -1) for effect in effects], dim=-1)
    return total / max(steps, 1)
