"""A score against controls that still tells sets of sites apart once each of them moves the whole gap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

import hypotest as ht

SATURATED, PIECES = 0.8, 8
SCORE = f"the effect plus, where that is over {SATURATED:g} of the gap, the effects of up to {PIECES} pieces alone"
Groups = Sequence[Sequence[ht.Site]]


def unsaturated(lab: ht.Lab, groups: Groups, measure: Callable[[ht.Lab, Groups], np.ndarray]) -> np.ndarray:
    """Any one link of a chain can move the whole gap, so the chain must get credit for having all of them."""
    effects, gap = measure(lab, groups), lab.gaps().mean()
    for index in np.flatnonzero(effects.mean(axis=1) > SATURATED * gap).tolist():
        if len(sites := sorted(groups[index], key=lambda site: site.layer)) > 1:
            cuts = sorted({len(sites) * piece // PIECES for piece in range(PIECES + 1)})
            alone = measure(lab, [sites[start:end] for start, end in pairwise(cuts)])
            effects[index] += alone[alone.mean(axis=1) > 0].sum(axis=0)
    return effects


def explained(notes: Callable[[ht.Lab], ht.Notes]) -> Callable[[ht.Lab], ht.Notes]:
    return lambda lab: replace(notes(lab), facts={"score": SCORE})
