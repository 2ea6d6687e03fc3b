"""python -m benchmarks.speed: time each row beside its fastest peer, and check that the values agree."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.speed.jobs import ROWS, job_of
from benchmarks.speed.timing import Job

TOLERANCE = 1e-3
PEERS = {"transformer_lens": "TransformerLens", "sae_lens": "SAELens", "auto_circuit": "auto-circuit"}


def measured(side: str, job: Job, folder: Path, python: str = sys.executable) -> dict[str, Any]:
    given, answer = folder / "job.json", folder / "answer.json"
    given.write_text(json.dumps(job))
    done = subprocess.run(
        [python, "-m", f"benchmarks.speed.with_{side}", given, answer], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{side} failed:\n{done.stderr[-3000:]}")
    return json.loads(answer.read_text())


def difference(ours: Any, theirs: Any) -> float:
    if isinstance(ours, dict):
        ours, theirs = zip(*((ours[name], theirs[name]) for name in ours.keys() | theirs.keys()), strict=True)
    return float(np.abs(np.subtract(ours, theirs)).max())


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(ROWS)}.")] = None,
    auto_circuit: Annotated[str | None, typer.Option(help="The Python of an environment with auto-circuit.")] = None,
    prompts: Annotated[int | None, typer.Option(help="Default: each row's own number.")] = None,
    seed: int = 0,
) -> None:
    print("| Work | Prompts | Peer | Peer, s | hypotest, s | Ratio | Target | Peak GB, peer / hypotest | Differ by |")
    print("|---" * 9 + "|")
    agree = True
    for row in (ROWS[name] for name in names or ROWS):
        pythons = {peer: auto_circuit if peer == "auto_circuit" else sys.executable for peer in row.peers}
        if not any(pythons.values()):
            print(f"{row.title}: skipped, as it needs --auto-circuit.", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as name:
            job = job_of(row, folder := Path(name), prompts, seed)
            ours = measured("hypotest", job, folder)
            peers = {peer: measured(peer, job, folder, python) for peer, python in pythons.items() if python}
        apart = max(difference(ours["values"], theirs["values"]) for theirs in peers.values())
        agree &= apart <= TOLERANCE
        peer, best = min(peers.items(), key=lambda item: item[1]["seconds"])
        print(
            f"| {row.title} | {len(job['rows'])} | {PEERS[peer]} | {best['seconds']:.1f} | {ours['seconds']:.2f} "
            f"| **{best['seconds'] / ours['seconds']:.1f}x** | {row.target}x | {best['peak']:.1f} / {ours['peak']:.1f} "
            f"| {apart:.0e} |",
            flush=True,
        )
    if not agree:
        sys.exit(f"Some values differ by more than {TOLERANCE}.")


typer.run(main)
