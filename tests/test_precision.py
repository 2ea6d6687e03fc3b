"""A hypothesis's revision, dtype and back end, from the command line to the record, and the noise of rounding."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import hypotest as ht
from hypotest.cli import app
from hypotest.report.methods import methods_of
from hypotest.runner.evidence.units import CONTROLS_PER_UNIT, Unit, measure
from hypotest.runner.serialization import Worker, pack_model, pack_plan
from hypotest.runner.session import Session
from hypotest.testing import tiny_hypothesis
from test_statistics import BATCH, driven, line_of

FILE = """
from hypotest.testing import tiny_hypothesis

guess = tiny_hypothesis(claims=["necessary"], max_prompts=32, backend="trace")  # an ht.Hypothesis
"""


def guess(**options):
    return tiny_hypothesis(claims=["necessary"], max_prompts=32, **options)


def status(record):
    return record.undecided or record.outcome


@pytest.mark.parametrize(
    ("effect", "rounding", "expected"),
    [(1.5, 0.0, "pass"), (1.5, 0.4, "pass"), (1.5, 0.6, "withheld"), (0.5, 0.4, "fail"), (0.5, 0.6, "withheld")],
)
def test_a_margin_within_the_noise_decides_no_threshold(effect, rounding, expected):
    line = line_of(ht.Check("claim", "subject", None, above=1.0), 4)
    line.rounding = 2 * rounding
    driven(line.against_threshold(1, None), lambda _: {"effects": [2 * effect] * BATCH, "gaps": [2.0] * BATCH})
    assert status(line.record) == expected
    assert ("rounding noise of the model's dtype, 0.60 of the gap" in line.record.reason) == (expected == "withheld")


@pytest.mark.parametrize(
    ("control", "rounding", "expected"),
    [(0.5, 0.4, "pass"), (0.5, 0.6, "withheld"), (1.5, 0.4, "fail"), (1.5, 0.6, "withheld")],
)
def test_a_lead_within_the_noise_decides_no_comparison(control, rounding, expected):
    def answer(unit):
        if unit.kind == "effects":
            return {"effects": [1.0] * BATCH, "gaps": [1.0] * BATCH}
        return {"effects": [[control] * BATCH] * CONTROLS_PER_UNIT, "pool": None}

    line = line_of(ht.Check("claim", "subject", None, controls=ht.Controls("others", None)), 1, control=0)
    line.rounding = rounding
    driven(line.against_controls(1), answer)
    assert status(line.record) == expected and ("rounding noise" in line.record.reason) == (expected == "withheld")


def test_a_lower_precision_is_measured_on_calibration_rows_recorded_and_described():
    plan = (session := Session()).plan("h", guess(dtype="bfloat16"))
    result = session.judge(plan)
    assert result.gap.rounding == pytest.approx(plan.lab.calibration.rounding().mean()) and result.gap.rounding > 0
    assert "ran in bfloat16" in (methods := methods_of(result, {})) and "Rounding moved the metric by" in methods
    exact = ht.run(guess(), save=False)
    assert (exact.model.dtype, exact.gap.rounding) == ("float32", None) and "Rounding" not in methods_of(exact, {})


@pytest.mark.parametrize(("noise", "gap"), [(1e3, "pass"), (np.nan, "inconclusive")])
def test_noise_that_swamps_the_gap_gives_no_verdict(monkeypatch, noise, gap):
    monkeypatch.setattr(ht.Lab, "rounding", lambda lab: np.full(len(lab), noise))
    result = ht.run(guess(dtype="bfloat16"), save=False)
    assert (result.verdict, result.gap.outcome) == ("inconclusive", gap)
    assert ht.run(guess(), save=False).verdict != "inconclusive"


def test_each_dtype_and_back_end_has_its_own_stored_measurements(monkeypatch):
    def reused(**options):
        (session := Session(**options)).run({"h": guess()})
        return any("came from the store" in note for note in session.notes)

    assert [reused(), reused(dtype="bfloat16"), reused(backend="trace")] == [False] * 3
    monkeypatch.setattr(ht.Lab, "rounding", lambda _: pytest.fail("the noise was measured again"))
    assert reused(dtype="bfloat16")


def test_a_worker_opens_the_model_as_the_plan_did():
    pytest.importorskip("ray")
    plan = Session().plan("h", guess(dtype="bfloat16", backend="trace"))
    worker, shipped = Worker("cpu", bytes), (pack_model(plan), pack_plan(plan))
    for unit in (Unit("rounding"), Unit("effects", 0)):
        assert worker.measure(shipped, unit) == measure(plan, unit)


def test_the_flags_replace_the_hypothesis_own_options(tmp_path):
    (file := tmp_path / "h.py").write_text(FILE)

    def cli(command, *flags):
        return CliRunner().invoke(app, [command, str(file), *flags])

    assert "in float32, on the trace back end (it was asked for)" in cli("check").stdout
    assert "in float16, on the trace" in cli("check", "--dtype", "float16").stdout
    model = json.loads(cli("run", "--json", "--backend", "packed").stdout)["hypotheses"][0]["model"]
    assert (model["dtype"], model["backend"], model["requested_revision"]) == ("float32", "packed", None)
    assert "Did you mean 'bfloat16'" in cli("check", "--dtype", "bf16").stderr
    assert "is for a model on the hub" in cli("check", "--revision", "step1").stderr


def test_another_model_drops_the_revision_and_the_methods_name_one(tmp_path):
    hypothesis = guess(revision="step1000")
    hypothesis.model.save_pretrained(tmp_path / "model")
    hypothesis.tokenizer.save_pretrained(tmp_path / "model")
    result = ht.run(hypothesis, model=tmp_path / "model", save=False)
    assert result.model.requested_revision is None
    result.model.requested_revision, result.model.revision = "step1000", "abcdef0123"
    assert "(revision step1000, commit abcdef0)" in methods_of(result, {})
