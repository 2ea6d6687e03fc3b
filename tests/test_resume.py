"""Stored measurements are reused when nothing has changed, and only then."""

import copy
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import networkx as nx
import pytest
import torch

import hypotest as ht
from hypotest.core import record_files as files
from hypotest.models.source import ModelSource
from hypotest.runner.collect import collect
from hypotest.runner.evidence.evidence import in_process
from hypotest.runner.session import Session
from hypotest.testing import wired
from hypotest_plugins import ActivationPatching

WIRING = wired.Wiring()
FILE = """
from hypotest.testing import wired

claims = ["contributes", "necessary", "sufficient", "wired", "scrubbed"]
whole = wired.Wiring().hypothesis(claims=claims, model={model!r}, max_prompts=64)
"""
UNORDERED = """
import networkx as nx
import hypotest as ht
from hypotest.testing import wired

wiring = wired.Wiring()
graph = wiring.graph().subgraph({{"cue", "reader", "movers", "logits"}}).copy()
graph.nodes["movers"]["components"] = set(graph.nodes["movers"]["components"])
part = wiring.hypothesis(graph, {{"necessary", "wired"}}, model={model!r}, max_prompts=64)

slots = {{"opener": set(wired.OPENERS), "place": set(wired.PLACES), "animal": ["cat"]}}
task = ht.Task.from_templates(
    "{{opener}} red {{animal}} {{place}} RED ?", slots, corrupt={{"animal": ["dog"]}},
    answer="cat", foil="dog", n=48)
texts = [{{row[side] for row in wired.task(6, one_way=True)}} for side in ("clean", "corrupt")]
steering = nx.DiGraph()
steering.add_node("resid2@END", direction=ht.Direction(*texts))
direction = wiring.hypothesis(steering, model={model!r}, task=task)
"""
PLUGIN = """
import os, signal
import hypotest as ht

SCALE = 1.0

def helper(values):
    return SCALE * values

def measure(lab, candidates):
    if candidates[0] == "control" and os.path.isdir("kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    return [helper(lab.run(metric="own") - lab.run(metric="own", on="corrupt")) * (c is None) for c in candidates]

class Mine(ht.Experiment):
    name = "mine"
    def checks(self, hypothesis):
        controls = ht.Controls("nothing", lambda lab, rng: "control")
        yield ht.Check("contributes", "it", measure, above=0.1, controls=controls)

@ht.hookimpl
def hypotest_experiments():
    return [Mine()]

@ht.hookimpl
def hypotest_metrics():
    return [ht.Metric("own", lambda prediction: 1.0 * prediction.logit_difference)]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plugin.py").write_text(PLUGIN)


def hypothesis(heads=WIRING.heads["movers"], **options):
    graph = nx.DiGraph()
    graph.add_node("movers", components=heads, at="END")
    return WIRING.hypothesis(graph, **{"task": wired.task(60), **options})


def counted(claimed, stop_after=None, **options):
    """The result, and the units that were measured for it."""
    measured = []

    def executor(plan, units):
        for unit, values in in_process(plan, units):
            if len(measured) == stop_after:
                raise KeyboardInterrupt
            measured.append(unit)
            yield unit, values

    return ht.run(claimed, executor=executor, **options), measured


def check_recomputed(before, claimed, **options):
    """The store must make no difference to the result, which must differ from the one before."""
    result = ht.run(claimed, **options)
    assert result == ht.run(claimed, save=False, **options)
    assert result.checks != before.checks


def test_a_second_run_measures_nothing_loads_no_weights_and_says_so(monkeypatch, capsys):
    model = WIRING.save("model")
    first, measured = counted(hypothesis(model=model), vary=True)
    assert counted(hypothesis(model=model), vary=True, fresh=True) == (first, measured)
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the weights were loaded")))
    assert counted(hypothesis(model=model), vary=True) == (first, [])
    assert counted(hypothesis(model=model, expect="falsified"), name="renamed")[1] == []
    assert re.search(r"renamed: (\d+) of \1 batches of measurements came from the store", capsys.readouterr().err)


def test_a_loaded_model_is_reused_too():
    assert counted(hypothesis())[1] and not counted(hypothesis())[1]


def from_a_file(prediction):
    return float((Path("data") / "w.txt").read_text()) * prediction.logit_difference


def from_the_environment(prediction):
    return float(os.environ["_".join(["SCALE", "OF", "TEST"])]) * prediction.logit_difference


def set_scale(monkeypatch, scale):
    Path("data").mkdir(exist_ok=True)
    Path("data/w.txt").write_text(scale)
    monkeypatch.setenv("SCALE_OF_TEST", scale)


@pytest.mark.parametrize("metric", [from_a_file, from_the_environment])
@pytest.mark.parametrize("interrupted", [False, True])
def test_whatever_a_users_metric_reads_a_change_to_it_gives_new_values(metric, interrupted, monkeypatch):
    set_scale(monkeypatch, "1")
    before = ht.run(claimed := hypothesis(metric=metric))
    with pytest.raises(KeyboardInterrupt) if interrupted else nullcontext():
        counted(claimed, 5 if interrupted else None)
    set_scale(monkeypatch, "2")
    check_recomputed(before, claimed)


def test_a_users_code_is_reused_only_to_finish_a_run_and_after_a_batch_agrees(monkeypatch):
    set_scale(monkeypatch, "1")
    whole, units = counted(claimed := hypothesis(metric=from_a_file, task=wired.task(200)))
    assert counted(claimed) == (whole, units)
    with pytest.raises(KeyboardInterrupt):
        counted(claimed, len(units) - 1)
    resumed, again = counted(claimed)
    kinds = [(unit.check, unit.kind) for unit in again[:-1]]
    assert resumed == whole and len(again) < len(units)
    assert kinds == list(dict.fromkeys((unit.check, unit.kind) for unit in units[:-1]))


def test_an_interrupted_fresh_run_does_not_vouch_for_older_batches(monkeypatch):
    set_scale(monkeypatch, "1")
    before, units = counted(claimed := hypothesis(metric=from_a_file, task=wired.task(200)))
    for scale, fresh, stop_after in (("1", False, len(units) - 1), ("2", True, 2)):
        set_scale(monkeypatch, scale)
        with pytest.raises(KeyboardInterrupt):
            counted(claimed, stop_after, fresh=fresh)
    check_recomputed(before, claimed)


@pytest.mark.slow
def test_the_hash_seed_changes_no_record_and_no_key():
    Path("h.py").write_text(UNORDERED.format(model=WIRING.save("model")))
    search = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    found = []
    for seed in "12":
        variables = os.environ | {"PYTHONPATH": search, "PYTHONHASHSEED": seed, "HYPOTEST_DIR": seed}
        done = subprocess.run(
            [sys.executable, "-m", "hypotest", "run", "h.py", "--json"], env=variables, capture_output=True
        )
        found.append((done.stdout, sorted(path.relative_to(seed) for path in Path(seed).glob("store/**/*.json"))))
    assert found[0] == found[1] and b'"verdict":"survived"' in found[0][0] and found[0][1]


@pytest.mark.parametrize("stop_after", [1, 4, 7])
def test_an_interrupted_run_resumes(stop_after):
    whole, units = counted(hypothesis(), save=False)
    with pytest.raises(KeyboardInterrupt):
        counted(hypothesis(), stop_after)
    assert counted(hypothesis()) == (whole, units[stop_after:])


@pytest.mark.slow
def test_a_killed_run_resumes_in_another_process():
    Path("h.py").write_text(FILE.format(model=WIRING.save("model")))
    Path("kill").mkdir()
    search = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "hypotest", "run", "h.py", "-p", "plugin.py"]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": search}).returncode == -9
    Path("kill").rmdir()
    resumed, measured = counted(collect(["h.py"])["whole"], name="whole", plugins=["plugin.py"])
    plan = Session(plugins=["plugin.py"]).plan("whole", collect(["h.py"])["whole"])
    again = [(plan.checks[unit.check][0], unit.step) for unit in measured if unit.kind == "effects"]
    assert [entry for entry in again if entry[1] == 0] == [("mine", 0)] and ("mine", 1) not in again
    assert not list(files.home().glob("store/unfinished/*"))
    assert resumed == ht.run(collect(["h.py"])["whole"], "whole", plugins=["plugin.py"], save=False)


def test_a_change_of_settings_recomputes():
    before, rows = ht.run(hypothesis()), wired.task(60).rows
    swapped = [{**row, "answer": row["foil"], "foil": row["answer"]} for row in rows[:9]] + rows[9:]
    for changed in (
        hypothesis(seed=1),
        hypothesis(WIRING.heads["movers"][:1]),
        hypothesis(task=ht.Task(swapped)),
        hypothesis(found_on=range(20)),
        hypothesis(max_prompts=20),
        hypothesis(metric="probability_difference"),
        hypothesis(experiments=[ActivationPatching(contributes=1.2)]),
    ):
        check_recomputed(before, changed)


def test_a_change_to_a_metric_recomputes():
    scale = torch.ones(1)
    claimed = hypothesis(metric=lambda prediction: scale * prediction.logit_difference)
    before = ht.run(claimed)
    scale += 1
    check_recomputed(before, claimed)


@pytest.mark.parametrize("edit", [("SCALE = 1", "SCALE = 2"), ("SCALE * v", "SCALE + v"), ("1.0 * pred", "3.0 * pred")])
def test_a_change_to_a_plugin_recomputes_it(edit):
    before = ht.run(hypothesis(), plugins=["plugin.py"])
    Path("plugin.py").write_text(PLUGIN.replace(*edit))
    check_recomputed(before, hypothesis(), plugins=["plugin.py"])


def test_a_plugin_may_plan_from_any_part_of_the_hypothesis():
    class Scaled(ht.Experiment):
        name = "scaled"

        def checks(self, hypothesis):
            scale = len(hypothesis.statement)
            yield ht.Check("contributes", "it", lambda lab, candidates: [scale * lab.run()], above=0.1)

    claimed = hypothesis(experiments=[Scaled()])
    check_recomputed(ht.run(claimed), claimed.replace(statement="Another."))


def test_a_change_to_the_model_recomputes():
    model = copy.deepcopy(WIRING.model)
    claimed = hypothesis(model=model, tokenizer=wired.TOKENIZER)
    before, saved = ht.run(claimed), ht.run(hypothesis(model=WIRING.save("model")))
    model.transformer.ln_f.eps *= 4
    check_recomputed(before, claimed)
    before = ht.run(claimed)
    model.transformer.ln_f.weight.data *= 2
    check_recomputed(before, claimed)
    model.save_pretrained("model")
    check_recomputed(saved, hypothesis(model="model"))


def test_what_cannot_be_digested_is_never_stored(capsys):
    lock = threading.Lock()
    claimed = hypothesis(task=ht.Task([{**row, "lock": lock} for row in wired.task(60)]))
    assert counted(claimed)[1] == counted(claimed)[1] != []
    assert "measured anew in each run" in capsys.readouterr().err


def test_a_crash_is_not_stored_and_a_damaged_file_is_measured_again():
    Path("plugin.py").write_text(PLUGIN.replace("os.kill(os.getpid(), signal.SIGKILL)", "raise MemoryError"))
    Path("kill").mkdir()
    assert ht.run(hypothesis(), plugins=["plugin.py"]).errors
    Path("kill").rmdir()
    for number, path in enumerate(files.home().glob("store/**/*.json")):
        content = path.read_bytes()
        path.write_bytes([content[:10], b"{}", b"[]", content.replace(b"[", b"[1.0, "), content][number % 5])
    assert ht.run(hypothesis(), plugins=["plugin.py"]) == ht.run(hypothesis(), plugins=["plugin.py"], save=False)


def test_runs_at_once_share_a_store():
    def run():
        torch.set_num_threads(1)
        ht.run(hypothesis())

    processes = [multiprocessing.get_context("fork").Process(target=run) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    result, measured = counted(hypothesis())
    assert measured == []
    assert [ht.read_record(path).hypotheses for path in files.home().glob("records/*")] == [[result]] * 4


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    files.write_atomically(path := Path("records/a.json"), "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ht.InputError, match="No space left"):
        files.write_atomically(path, "new")
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("a.json", "old")]
