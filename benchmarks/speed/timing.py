"""What each side does with its job. It imports nothing of hypotest, since a peer may have its own environment."""

import gc
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = dict[str, Any]
Work = Callable[[], Any]  # gives the values, as an array or as a dict of numbers


def peak_gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def serve(prepare: Callable[[Job], Work]) -> None:
    """Time the job in the first argument's file, and write to the second. `prepare` loads and warms up, untimed."""
    work = prepare(json.loads(Path(sys.argv[1]).read_text()))
    gc.collect()  # or the collection of what the imports left, a quarter of a second, may fall in the timed part
    start = time.perf_counter()
    values = work()
    seconds = time.perf_counter() - start
    peak = peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    values = values if isinstance(values, dict) else values.flatten().tolist()
    Path(sys.argv[2]).write_text(json.dumps({"seconds": seconds, "peak": peak, "values": values}))
