"""The calibration study's command and targets."""

import json
import sys

from benchmarks.calibration import __main__ as command
from benchmarks.calibration.table import misses


def test_each_target_can_be_missed():
    def cases(**counts):
        return [{"verdict": verdict} for verdict, count in counts.items() for _ in range(count)]

    assert not misses({"partial": cases(survived=5, falsified=95), "true_part": cases(survived=90, inconclusive=10)})
    assert misses({"partial": cases(survived=6, falsified=94)})
    assert misses({"just_past": cases(falsified=6, inconclusive=94)})
    assert misses({"true_part": cases(survived=89, inconclusive=11)})


def test_the_command_resumes_and_prints_the_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HYPOTEST_DIR", str(tmp_path))
    path = tmp_path / "calibration" / "unrelated_feature-0.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"index": 0, "verdict": "survived", "usual": True, "reason": ""}) + "\n")
    for options, code, row in ((["--resume"], 1, "| 2 | 1 (50%) | 0 (0%) | 1 (50%) |"), ([], 0, "| 2 | 0 (0%) |")):
        monkeypatch.setattr(sys, "argv", ["calibration", "unrelated_feature", "--cases", "2", *options])
        assert command.main() == code
        assert f"| Unrelated SAE feature {row}" in capsys.readouterr().out
