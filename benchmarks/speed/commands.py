"""python -m benchmarks.speed.commands: whole commands, start-up included, each from an empty store."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.timing import peak_gigabytes

FLOOR = "python -c 'from transformers import AutoModel as M; M.from_pretrained(\"openai-community/gpt2\")'"
IN_PYTHON = 'import runpy, hypotest; hypotest.run(runpy.run_path("hypotheses/sentiment.py")["sentiment_at_layer_10"])'
REPLICATIONS = ("name_movers", "ioi_position", "greater_than_neurons", "capitals", "function_vector")
# Each title, its command, and whether it starts from the store that the one before it left.
COMMANDS = [
    ("Importing transformers and loading GPT-2", FLOOR, False),
    ("`hypotest --help`", "hypotest --help", False),
    ("`hypotest check hypotheses/ioi.py`", "hypotest check hypotheses/ioi.py", False),
    ("`hypotest run hypotheses/ioi.py`", "hypotest run hypotheses/ioi.py", False),
    ("The same, fully resumed", "hypotest run hypotheses/ioi.py", True),
    ("`hypotest report` on its record", "hypotest report --html {folder}/report.html", True),
    ("`hypotest run hypotheses/scrubbing.py`", "hypotest run hypotheses/scrubbing.py", False),
    ("One steering hypothesis, by `hypotest run`", "hypotest run hypotheses/sentiment.py -k layer_10", False),
    ("The same, by `pytest --hypotest`", "pytest --hypotest hypotheses/sentiment.py -k layer_10", False),
    ("The same, by `ht.run`", f"python -c '{IN_PYTHON}'", False),
    *((f"The replication `{name}`", f"hypotest run hypotheses/{name}.py", False) for name in REPLICATIONS),
    ("`hypotest run hypotheses/`, training its SAE", "hypotest run hypotheses/", False),
    ("`hypotest discover --task ioi`", "hypotest discover --task ioi -o {folder}/found.py", False),
    ("`hypotest run` on what it found", "hypotest run {folder}/found.py", False),
    ("`hypotest discover --task ioi --edges`", "hypotest discover --task ioi --edges -o {folder}/edges.py", False),
]


def timed(command: str, store: Path, log: Path) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    program, *arguments = shlex.split(command)
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            stdout=output,
            stderr=output,
            env={**os.environ, "HYPOTEST_DIR": str(store)},
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{log.read_text()}")
    return time.perf_counter() - start, peak_gigabytes(usage)


if __name__ == "__main__":
    print("| Command | Seconds | Against the first row | Peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        floor = None
        for index, (title, command, resumes) in enumerate(COMMANDS):
            if not resumes:
                store = Path(folder, str(index))
            seconds, peak = timed(command.format(folder=shlex.quote(folder)), store, Path(folder, "log"))
            floor = floor or seconds
            print(f"| {title} | {seconds:.1f} | {seconds / floor:.2f} | {peak:.1f} |", flush=True)
