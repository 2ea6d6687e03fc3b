"""The calibration study: `python -m benchmarks.calibration [KIND ...]`. It exits with 1 if a target is missed."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from transformers.utils import logging

from benchmarks.calibration.table import GPT2, KINDS, misses, table
from hypotest.core.record_files import home
from hypotest.testing.calibration.study import Judged, judge


def cases_of(name: str, count: int, resume: bool, models: Path, draw: int) -> list[Judged]:
    """Each case is added to its kind's file as it ends."""
    path = home() / "calibration" / f"{name}-{draw}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+" if resume else "w+") as file:
        file.seek(0)
        cases = [json.loads(line) for line in file]
        for index in range(len(cases), count):
            cases.append(judge(KINDS[name], index, models, draw))
            print(json.dumps(cases[-1]), file=file, flush=True)
            print(f"{name} {index + 1}/{count}: {cases[-1]['verdict']}", file=sys.stderr)
    return cases[:count]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"{', '.join(KINDS)}; by default all but the last")
    parser.add_argument("--cases", type=int, help="how many cases of each kind, in place of its own number")
    parser.add_argument("--resume", action="store_true", help="keep the cases that an earlier run finished")
    parser.add_argument("--draw", type=int, default=0, help="another number gives other models, prompts and cases")
    options = parser.parse_args()
    if unknown := [name for name in options.kinds if name not in KINDS]:
        parser.error(f"there is no kind {unknown[0]!r}; --help lists them")
    if options.cases is not None and options.cases < 1:
        parser.error("--cases is at least 1")
    logging.disable_progress_bar()
    names = options.kinds or [name for name, kind in KINDS.items() if kind.group != GPT2]
    with tempfile.TemporaryDirectory() as models:
        results = {
            name: cases_of(name, options.cases or KINDS[name].cases, options.resume, Path(models), options.draw)
            for name in names
        }
    print(table(results), "", *misses(results) or ["Every target is met."], sep="\n")
    return int(bool(misses(results)))


if __name__ == "__main__":
    sys.exit(main())
