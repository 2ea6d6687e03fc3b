"""Causal tracing (Meng et al. 2022): noise the subject's embeddings, and restore one site to its clean value."""

from collections import defaultdict

import numpy as np

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import FIELLER, Gap, ratio_interval
from hypotest.analysis.instruments.layout import Position
from hypotest.analysis.instruments.progress import tracked
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.windows import layer_windows, window_note
from hypotest.core.edits import Noise, Patch
from hypotest.core.errors import InputError, check_count, choose
from hypotest.core.sites import Site, parse_position
from hypotest.core.wording import counted
from hypotest.lab.lab import Lab

RESTORED = {"stream": "the residual stream", "mlp": "MLPs", "attention": "attention"}
DRAWS = 10  # of noise, over all the prompts, unless `samples` is given
Pools = dict[str, list[int]]  # the tokens of one prompt that count in each column


def causal_trace(
    lab: Lab,
    subject: Position,
    *,
    restore: str = "stream",
    noise: float = 3.0,
    window: int | None = None,
    samples: int | None = None,
) -> Readout:
    """With `noise` standard deviations on the `subject`, restore each layer's stream, MLP or attention at each token.

    The stream is the one that leaves the block. MLPs and attention are restored in a `window` of layers. Each prompt
    is averaged over `samples` draws of noise. The tokens of several prompts are pooled by their place in the prompt.
    """
    choose("site to restore", restore, RESTORED)
    lab, subject = _distinct(lab, subject), parse_position(subject)
    check_count("samples", samples := -(-DRAWS // len(lab)) if samples is None else samples, least=1)
    noises = [Patch(Site("input", at=subject), Noise(noise, seed)) for seed in range(samples)]
    sites, restored, notes = _restored(lab, restore, window)
    groups = _alike(lab, subject)
    noised = [group.run_many(noises).mean(0) for group, _ in groups]
    baselines = [np.stack([group.run(), values]) for (group, _), values in zip(groups, noised, strict=True)]
    gap = Gap(lab, baselines, noised=True)
    steps = tracked(list(zip(groups, noised, strict=True)), "Restoring")
    changes = np.concatenate([_pooled(*group, restored, noises) - base for group, base in steps], axis=-1)

    columns = list(groups[0][1])
    values, low, high = np.full((3, len(sites), len(columns)), np.nan)
    counts = [sum(len(group) for group, pools in groups if pools[column]) for column in columns]
    for column in np.flatnonzero(counts):
        has = np.concatenate([[bool(pools[columns[column]])] * len(group) for group, pools in groups])
        own, gaps = changes[:, column][:, has], gap.each[has]
        values[:, column] = own.mean(-1) / gaps.mean()
        low[:, column], high[:, column] = ratio_interval(own, gaps) or (np.nan, np.nan)
    interval = (low, high) if np.isfinite(low).any() else None
    notes += [f"The noise is {noise:g} standard deviations, in {counted(samples, 'draw')} for each prompt.", gap.note()]
    if fewer := [f"{column} {count}" for column, count in zip(columns, counts, strict=True) if count < len(lab)]:
        notes.append(f"A column is a share of the gap of the prompts that have such a token: {', '.join(fewer)}.")
    return Readout(
        f"Causal tracing: restoring {RESTORED[restore]}, with noise on {subject}",
        "share of clean minus noised",
        {"site": list(map(str, sites)), "position": columns},
        np.array([[f"{site} at {column}" for column in columns] for site in sites]),
        values,
        interval,
        as_grid=True,
        notes=notes + [FIELLER] * bool(interval),
    )


def _distinct(lab: Lab, subject: Position) -> Lab:
    """Without the rows that differ from an earlier one only in what tracing does not read: the corrupt prompt."""
    first: dict[object, int] = {}
    for row, marked in zip(lab.rows.tolist(), lab.mask(subject), strict=True):
        if not marked.any():
            raise InputError(f"{lab.task.place(row)}: the subject {subject} marks no token.")
        encoded = lab.prompts.encoded[row]
        first.setdefault((encoded.prompts["clean"], encoded.answers, encoded.foils, marked.tobytes()), row)
    return lab.select(first.values())


def _restored(lab: Lab, restore: str, window: int | None) -> tuple[list[Site], list[list[Site]], list[str]]:
    """For each layer, the site that names its row and the sites that are restored; and a note on them."""
    if restore == "stream":
        if window is not None:
            raise InputError("window is for restoring mlp or attention. The stream holds all that came before it.")
        streams = [Site("resid", layer + 1) for layer in range(lab.architecture.layers)]
        return streams, [[stream] for stream in streams], []
    windows = layer_windows(lab, window)
    lab.check(sites := [Site(restore, layer) for layer in range(len(windows))])
    return sites, [[sites[layer] for layer in layers] for layers in windows], [window_note(windows)]


def _alike(lab: Lab, subject: str) -> list[tuple[Lab, Pools]]:
    """The prompts in groups of one length and one place of the subject. A lone prompt has a column for each token."""
    rows: dict[tuple[int, tuple[int, ...]], list[int]] = defaultdict(list)
    for row, marked in zip(lab.rows.tolist(), lab.mask(subject), strict=True):
        rows[len(lab.tokens(row)), tuple(np.flatnonzero(marked).tolist())].append(row)
    if len(lab) == 1:
        ((_, marks),) = rows
        labels = list(enumerate(layout.token_labels(lab, "clean")))[marks[0] :]
        return [(lab, {label + "*" * (token in marks): [token] for token, label in labels})]
    return [(lab.select(own), _pools(*shape)) for shape, own in rows.items()]


def _pools(length: int, subject: tuple[int, ...]) -> Pools:
    """A token may be in two pools: a subject of one token is its first and its last."""
    after = list(range(subject[-1] + 1, length))
    return {
        "first subject": [subject[0]],
        "middle subject": list(subject[1:-1]),
        "last subject": [subject[-1]],
        "next token": after[:1],
        "further tokens": after[1:-1],
        "last token": [length - 1],
    }


def _pooled(lab: Lab, pools: Pools, restored: list[list[Site]], noises: list[Patch]) -> np.ndarray:
    """The metric [layers, pools, prompts], as a mean over a pool's tokens and the draws. An empty pool has NaN."""
    positions, tokens = layout.token_positions(lab, lab.rows[0]), sorted(set().union(*pools.values()))
    patches = [Patch([site.placed(positions[t]) for site in sites], "clean") for sites in restored for t in tokens]
    scores = lab.run_many([noise, patch] for noise in noises for patch in patches)
    by_token = scores.reshape(len(noises), len(restored), len(tokens), len(lab)).mean(0)
    pooled = np.full((len(restored), len(pools), len(lab)), np.nan)
    for column, pool in enumerate(pools.values()):
        if pool:
            pooled[:, column] = by_token[:, np.isin(tokens, pool)].mean(1)
    return pooled
