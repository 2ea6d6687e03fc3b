"""Attribution patching of every edge: the sender's change times the gradient at the receiver's input."""

import numpy as np

from hypotest.analysis.instruments.effects import SHARE, patching_of
from hypotest.analysis.instruments.gradients import attributed, method, verified
from hypotest.analysis.instruments.readout import TOP, Readout
from hypotest.core.edits import PatchPath
from hypotest.core.errors import check_count
from hypotest.lab.lab import Lab


def attribute_edges(lab: Lab, *, direction: str = "denoise", steps: int = 0, verify: int = TOP) -> Readout:
    """Estimate the effect of patching each direct edge at all positions, and patch the `verify` largest exactly.

    Edges run from the input, heads and MLPs to heads' queries, keys and values, MLPs and the logits.
    """
    lab, patching = lab.distinct(), patching_of(direction)
    check_count("verify", verify)
    chunks, gap = attributed(
        lab, lab.chunks(), lambda chunk: chunk.attribute_edges(patching.on, patching.source, steps)
    )
    senders, receivers, totals = chunks[0].senders, chunks[0].receivers, np.sum([c.values for c in chunks], axis=0)
    ends, starts = np.nonzero(chunks[0].is_edge)
    tails, tips = list(map(str, senders)), [f"{site}<{port}>" if port else str(site) for site, port in receivers]
    names = [f"{tails[start]} -> {tips[end]}" for start, end in zip(starts, ends, strict=True)]
    values = patching.sign * totals[ends, starts] / len(lab) / gap.mean

    def edit_of(index: int) -> PatchPath:
        receiver, port = receivers[ends[index]]
        return PatchPath(senders[starts[index]], receiver, port or "qkv", through_mlps=False, source=patching.source)

    title = f"Attribution to edges ({method(patching, steps)})"
    return verified(Readout(title, SHARE, {"edge": names}, np.array(names), values), gap, patching, verify, edit_of)
