"""python -m benchmarks.speed: time each row beside its fastest peer, and check that the values agree."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.speed.jobs import ROWS, job_of
from benchmarks.speed.timing import Job

TOLERANCE, LOADING_SECONDS = 1e-3, 40
PEERS = {"transformer_lens": "TransformerLens", "sae_lens": "SAELens", "auto_circuit": "auto-circuit"}


def measured(side: str, job: Job, folder: Path, python: str, limit: float | None = None) -> dict[str, Any]:
    given, answer = folder / "job.json", folder / "answer.json"
    given.write_text(json.dumps(job))
    command = [python, "-m", f"benchmarks.speed.with_{side}", given, answer]
    if (done := subprocess.run(command, capture_output=True, text=True, timeout=limit)).returncode:
        sys.exit(f"{side} failed:\n{done.stderr[-3000:]}")
    return json.loads(answer.read_text())


def rivals(pythons: dict[str, str | None], job: Job, folder: Path) -> dict[str, dict[str, Any]]:
    """A peer is stopped once it is clearly slower than one before it."""
    found: dict[str, dict[str, Any]] = {}
    for peer, python in pythons.items():
        limit = min((other["seconds"] + LOADING_SECONDS for other in found.values()), default=None)
        with suppress(subprocess.TimeoutExpired):
            found |= {peer: measured(peer, job, folder, python, limit)} if python else {}
    return found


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
        # The job is made in a process of its own, since a child's peak memory starts from its parent's.
        with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            job = pool.submit(job_of, row, folder := Path(name), prompts, seed).result()
            ours, peers = measured("hypotest", job, folder, sys.executable), rivals(pythons, job, folder)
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


if __name__ == "__main__":
    typer.run(main)
