"""The threshold test's error rates: `python -m benchmarks.error_rates`. It exits with 1 if a target is missed."""

import argparse
import json
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from benchmarks.error_rates import trained
from benchmarks.error_rates.measures import intervals, passing
from benchmarks.error_rates.table import Row, misses, tables
from hypotest.core.record_files import home
from hypotest.stats.bootstrap import Design
from hypotest.testing.calibration import synthetic
from hypotest.testing.calibration.replay import Replay

SIZES, SAMPLES = (24, 50, 100, 1024), 400
THRESHOLDS = (0.02, 0.05, 0.1, 0.3)  # the defaults of minimal, wired, contributes and necessary
WITH_INTERVALS, FOR_POWER = 10, 100  # how many of the samples


def generator(*labels: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def trained_rows(model: str, task: str, draw: int) -> Iterator[Row]:
    """Prompts are drawn with replacement, so the truth is exact. A set with no gap to speak of gets no verdict."""
    for name, (effects, gaps) in trained.measured(model, task, draw, home() / "error_rates").items():
        if gaps.mean() < 5 * gaps.std() / len(gaps) ** 0.5:
            continue
        truth, label = float(effects.mean() / gaps.mean()), f"{model}, {task}, {name}"
        near = [np.sign(truth) * threshold for threshold in THRESHOLDS if 2 <= abs(truth) / threshold <= 6]
        for size in SIZES:
            rng = generator(label, size, draw)
            rows = rng.integers(len(gaps), size=(SAMPLES, size))
            replay = Replay(effects[rows], gaps[rows], Design.independent, int(rng.integers(2**32)))
            rates = replay.at_truth(truth) | intervals(replay, truth, WITH_INTERVALS)
            power = [passing(replay, threshold, FOR_POWER) for threshold in near]
            yield Row("trained", label, size, SAMPLES, truth, **rates, power=power)


def synthetic_rows(draw: int, samples: int = 5 * SAMPLES) -> Iterator[Row]:
    for name, size in product([*synthetic.NOISES, *synthetic.DEPENDENT], SIZES):
        rng, alone = generator(name, size, draw), name in synthetic.NOISES
        effects, gaps = (synthetic.independent if alone else synthetic.dependent)(name, rng, (samples, size))
        design = Design.independent if alone else partial(synthetic.design_of, name, size)
        replay = Replay(effects, gaps, design, int(rng.integers(2**32)))
        rates = replay.at_truth(synthetic.TRUTH) | intervals(replay, synthetic.TRUTH, WITH_INTERVALS)
        yield Row("synthetic", name, size, samples, synthetic.TRUTH, **rates, power=[])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.error_rates", description=__doc__)
    parser.add_argument("--models", nargs="*", choices=trained.MODELS, default=list(trained.MODELS))
    parser.add_argument("--draw", type=int, default=0, help="another number gives other prompts and samples")
    options = parser.parse_args()
    rows = list(synthetic_rows(options.draw))
    for model, task in product(options.models, trained.TASKS):
        rows += trained_rows(model, task, options.draw)
        print(f"{model}, {task}: done", file=sys.stderr)
    (path := home() / "error_rates" / f"rates-{options.draw}.json").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([row._asdict() for row in rows]))
    print(tables(rows), "", *misses(rows) or ["Every target is met."], f"Each set's rates are in {path}.", sep="\n")
    return int(bool(misses(rows)))


if __name__ == "__main__":
    sys.exit(main())
