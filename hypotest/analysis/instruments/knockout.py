"""Attention knockout (Geva et al. 2023): what the clean run loses when some attention is masked."""

from dataclasses import replace

import numpy as np

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import Patching
from hypotest.analysis.instruments.layout import Position, Positions
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.sweeps import sweep
from hypotest.analysis.instruments.windows import layer_windows, window_note
from hypotest.core.edits import Knockout
from hypotest.core.sites import Site, parse_position
from hypotest.lab.lab import Lab

MASKING = Patching("clean prompts", "clean", "corrupt", -1)


def knock_out_heads(lab: Lab, key: Position, query: Position = "END") -> Readout:
    """Mask each head's attention from the position `query` to the position `key`."""
    title = f"Knocking out attention to {parse_position(key)}"
    return sweep(lab, title, layout.by_head(lab, query), MASKING, lambda head: Knockout(head, key))


def knock_out_layers(
    lab: Lab, positions: Positions = None, query: Position = "END", *, window: int | None = None
) -> Readout:
    """Mask all heads' attention from `query` to each of the positions in turn, in a `window` around each layer."""
    lab.architecture.check_family("this instrument")
    windows, query = layer_windows(lab, window), parse_position(query)
    grid = layout.by_position(lab, [Site("attention", layer) for layer in range(len(windows))], positions)

    def masked(cell: Site) -> Knockout:
        return Knockout([Site("attention", layer, at=query) for layer in windows[cell.layer]], str(cell.at))

    readout = sweep(lab, "", grid, MASKING, masked)
    names = [f"{cell.placed(query)} -> {cell.at}" for cell in grid.sites]
    return replace(
        readout,
        title=f"Knocking out attention from {query}, by layer and attended position ({MASKING.name})",
        names=np.reshape(names, readout.names.shape),
        as_grid=True,
        notes=[window_note(windows), *readout.notes],
    )
