"""GPT-2 small against values from a separate plain implementation."""

import json
from pathlib import Path

import numpy as np
import pytest

import hypotest as ht

DATA = Path(__file__).parent / "data"
MIB = Path(__file__).parents[2] / "shared" / "reference" / "mib_ioi_circuit.json"
CASES = json.loads((DATA / "ioi_values.json").read_text())


def edit_of(case):
    if "graph" in case and not MIB.exists():
        pytest.skip("the MIB circuit is not part of the project")
    if case["edit"] == "Patch":
        return ht.Patch(case["sites"], source=case["source"])
    if case["edit"] == "PatchPath":
        options = {name: case[name] for name in ("into", "through_mlps") if name in case}
        return ht.PatchPath(case["senders"], case["receivers"], **options)
    if case["edit"] == "Isolate":
        kept = ht.read_circuit(MIB) if "graph" in case else case["sites"]
        return ht.Isolate(kept, source=case["source"], level=case.get("level", "nodes"))
    return None


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if "sweep" in case else name for name, case in CASES.items()]
)
def test_reference_values(name):
    case = CASES[name]
    lines = (DATA / case.get("prompts", "ioi_pairs.jsonl")).read_text().splitlines()
    lab = ht.Lab("openai-community/gpt2", ht.Task(map(json.loads, lines), bos=case.get("bos", True)))
    on = case.get("on", "clean")
    if "sweep" in case:
        values = lab.run_many([ht.Patch(site, source=case["source"]) for site in case["sweep"]], on=on).mean(axis=1)
    else:
        values = lab.run(edit_of(case), on=on)
    np.testing.assert_allclose(values, case["values"], atol=1e-3)
