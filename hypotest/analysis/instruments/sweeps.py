"""Exact patching sweeps: one run for each site."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import FIELLER, Gap, Patching, patching_of
from hypotest.analysis.instruments.layout import Grid, Position, Positions
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.edits import Edit, Patch, PatchPath
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, SitesLike, parse_ports, parse_sites
from hypotest.lab.lab import Lab


def patch_heads(lab: Lab, at: Position | None = None, *, direction: str = "denoise") -> Readout:
    """Patch each head, at one position or at all."""
    return sweep(lab, "Patching heads", layout.by_head(lab, at), patching_of(direction))


def patch_mlps(lab: Lab, at: Position | None = None, *, direction: str = "denoise") -> Readout:
    """Patch each MLP, at one position or at all."""
    grid = layout.by_layer([mlp.placed(at) for mlp in lab.architecture.all_mlps()])
    return replace(sweep(lab, "Patching MLPs", grid, patching_of(direction)), ranked=False)


def patch_by_position(
    lab: Lab, sites: SitesLike | None = None, positions: Positions = None, *, direction: str = "denoise"
) -> Readout:
    """Patch every head, or each of `sites`, at each position in turn."""
    listed = lab.architecture.all_heads() if sites is None else lab.architecture.expand(parse_sites(sites))
    if not listed or any(site.at is not None or site.kind == "logits" for site in listed):
        raise InputError("sites lists the heads, MLPs or streams to patch, without positions, such as a9.h9 and m0.")
    return sweep(lab, "Patching by position", layout.by_position(lab, listed, positions), patching_of(direction))


def patch_stream(lab: Lab, positions: Positions = None, *, direction: str = "denoise") -> Readout:
    """Patch the residual stream that enters each block, at each position in turn."""
    grid = layout.by_position(lab, [Site("resid", layer) for layer in range(lab.architecture.layers)], positions)
    return replace(sweep(lab, "Patching the residual stream", grid, patching_of(direction)), as_grid=True)


def patch_paths(
    lab: Lab,
    receivers: SitesLike = "logits",
    into: str = "qkv",
    at: Position | None = None,
    *,
    through_mlps: bool = True,
    direction: str = "noise",
) -> Readout:
    """Patch the path into the receivers from each earlier head and MLP. `at` is the senders' position."""
    architecture, patching, ports = lab.architecture, patching_of(direction), parse_ports(into)
    targets, grid = architecture.expand(parse_sites(receivers)), layout.by_head(lab, at, mlps=True)

    def path(sender: Site) -> Edit | None:
        later = [receiver for receiver in targets if architecture.precedes(sender, receiver)]
        return PatchPath(sender, later, ports, through_mlps, patching.source) if later else None

    named = ", ".join(map(str, parse_sites(receivers)))
    if not any(map(path, grid.sites)):
        raise InputError(f"no head or MLP comes before the receivers ({named or 'none were given'}).")
    entry = f" <{ports}>" if any(receiver.kind == "head" for receiver in targets) else ""
    return sweep(lab, f"Patching paths into {named}{entry}", grid, patching, path)


def sweep(
    lab: Lab, title: str, grid: Grid, patching: Patching, edit_of: Callable[[Site], Edit | None] | None = None
) -> Readout:
    """A site without an edit is not measured."""
    edits = [edit_of(site) if edit_of else Patch(site, patching.source) for site in grid.sites]
    gap = Gap(lab.distinct())
    shares, interval = gap.shares(edits, patching)
    blank = np.array([np.nan if edit is None else 0 for edit in edits])
    bounds = interval and (interval[0] + blank, interval[1] + blank)
    notes = [gap.note(), *[FIELLER] * bool(bounds)]
    return grid.readout(f"{title} ({patching.name}{grid.where})", gap.quantity, shares + blank, bounds, notes=notes)
