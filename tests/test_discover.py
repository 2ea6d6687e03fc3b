"""Discovery, on a model whose circuit is known by construction and on tiny random models of each family."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import hypotest as ht
import tiny
from hypotest.analysis.discovery.positions import candidate_positions
from hypotest.analysis.discovery.roles import group
from hypotest.analysis.discovery.rows import search_rows
from hypotest.analysis.discovery.source import hypothesis_file
from hypotest.analysis.discovery.wiring import wire
from hypotest.cli import app
from hypotest.runner.collect import hypotheses_in
from hypotest.runner.session import Session
from hypotest.testing import wired

WIRING = wired.Wiring()


def discover(task, **options):
    return ht.discovery.discover(WIRING.model, task, tokenizer=wired.TOKENIZER, **{"rows": 32} | options)


def without_positions(task):
    return [{column: value for column, value in row.items() if column[0] != "@"} for row in task]


def signs(circuit):
    return {str(site): node.sign for node in circuit.parts for site in node.sites}


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def doable(family, **options):
    """A tiny random model's task, with answers and foils ordered so that each clean prompt beats its corrupt one."""
    lab = tiny.lab(family, rows=64, **options)
    swapped = lab.run() < lab.run(on="corrupt")
    rows = zip(lab.task, swapped, strict=True)
    return ht.Task([row | {"answer": row["foil"], "foil": row["answer"]} if swap else row for row, swap in rows])


@pytest.mark.parametrize("mlps", [False, True])
def test_the_known_circuit_is_found_with_its_positions_and_signs(mlps):
    found = discover(wired.task(), mlps=mlps)
    assert signs(found.hypothesis.circuit) == signs(WIRING.hypothesis().circuit)
    assert found.hypothesis.circuit.mlps_given != mlps
    worths = {str(site.component): worth for site, worth in found.worths.items()}
    assert {head: worths[head] for head in WIRING.shares} == pytest.approx(WIRING.shares, abs=0.08)
    assert ht.run(found.hypothesis, save=False).verdict == "survived"


def links(circuit):
    """Each (sender, receiver, port, sign), with the input taken as a whole."""
    return {
        (str(sender.component if sender.kind == "input" else sender), str(receiver), edge.into, edge.sign)
        for edge in circuit.edges
        for sender in circuit[edge.sender].sites
        for receiver in circuit[edge.receiver].sites
    }


@pytest.mark.parametrize("mlps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_known_edges_are_found_with_their_ports_and_signs(mlps):
    task = ht.Task(list({row["clean"]: row for row in wired.task(100)}.values()))
    found = discover(task, edges=True, mlps=mlps)
    circuit, true = found.hypothesis.circuit, WIRING.hypothesis().circuit
    assert links(circuit) == links(true) and circuit.mlps_given != mlps
    plan = Session(save=False).plan("found", found.hypothesis)
    lab = plan.lab.select(index for index, row in enumerate(task) if row["clean"] in found.found_on)
    checks = {check.subject: check for _, check in plan.checks}
    for subject, value in [("all edges", found.recovery), *found.effects.items()]:
        measured = checks[str(subject)].measure(lab, [checks[str(subject)].candidate])
        assert measured.mean() / lab.gaps().mean() == pytest.approx(value, abs=1e-4)


@pytest.mark.slow
def test_a_file_with_edges_survives(tmp_path, empty_folder):
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, wired.task(200))))
    done = invoke("discover", "--edges", "--prompts", "pairs.jsonl", "--model", WIRING.save("model"))
    assert done.exit_code == 0 and "along 11 edges" in done.output and "far from 1" not in done.output
    (hypothesis,) = hypotheses_in(tmp_path / "discovered.py").values()
    assert links(hypothesis.circuit) == links(WIRING.hypothesis().circuit)
    result = ht.run(hypothesis)
    assert (result.verdict, result.claims, result.untested) == ("survived", ["wired", "edges_sufficient"], [])


def test_a_group_that_hides_an_edge_is_split(monkeypatch):
    lab, true = ht.Lab(WIRING.model, wired.task(16), tokenizer=wired.TOKENIZER), WIRING.hypothesis().circuit
    groups = [group(true[name].sites, true[name].sign) for name in ("labeller", "reader", "negative")]
    groups.append(group(true["cue"].sites + true["movers"].sites, 1))
    monkeypatch.setattr("hypotest.analysis.discovery.wiring.groups_by_role", lambda *_: groups)
    wiring = wire(lab, dict.fromkeys(true.sites(), 1.0), False, lambda _: None)
    assert {true["cue"].sites, true["movers"].sites} < {node.sites for node in wiring.circuit.parts}
    assert wiring.recovery == pytest.approx(1, abs=0.1)


def test_sites_with_no_clear_path_to_the_logits_are_refused():
    lab = ht.Lab(WIRING.model, wired.task(16), tokenizer=wired.TOKENIZER)
    with pytest.raises(ht.InputError, match="no path from the input to the logits"):
        wire(lab, {ht.Site.parse(f"{WIRING.heads['junk'][-1]}@END"): 0.1}, False, lambda _: None)


def test_a_task_without_named_positions():
    found = discover(ht.Task(without_positions(wired.task(100))))
    assert {site.component for site in found.worths} == {s.component for s in WIRING.hypothesis().circuit.sites()}
    assert {site.at for site in found.worths} == {"DIFF", "END"}


@pytest.mark.parametrize(("family", "long_answers"), [*((family, False) for family in tiny.BASIC), ("gpt2", True)])
def test_recovery_is_what_the_claim_measures(family, long_answers):
    task = doable(family, long_answers=long_answers)
    found = ht.discovery.discover(tiny.model(family), task, tokenizer=tiny.TOKENIZER, tolerance=0.2, mlps=long_answers)
    plan = Session(save=False).plan("found", found.hypothesis)
    ((_, check),) = plan.checks
    lab = plan.lab.select(index for index, row in enumerate(task) if row["clean"] in found.found_on)
    assert check.measure(lab, [check.candidate]).mean() / check.gap(lab).mean() == pytest.approx(
        found.recovery, abs=1e-4
    )
    assert abs(found.recovery - 1) <= 0.2
    assert set(plan.split.test).isdisjoint(lab.rows) and len(plan.split.test) == found.fresh >= 32


def test_a_position_must_exist_in_the_rows_left_to_test_on():
    rows = [{"clean": "w1 w2 w3 w4 w5 w6 w7", "corrupt": "w0 w2 w3 w4 w5 w6 w7", "answer": "w8", "foil": "w9"}]
    short = {**rows[0], "clean": "w1", "corrupt": "w2"}
    alone, both = (ht.Lab(tiny.model(), ht.Task(listed), tokenizer=tiny.TOKENIZER) for listed in (rows, [*rows, short]))
    assert candidate_positions(alone) == ["DIFF", "DIFF+1", "END-3", "END-2", "END-1", "END"]
    assert candidate_positions(both.select([0])) == ["DIFF", "END-1", "END"]


def test_rows_that_share_a_clean_prompt_are_spent_together():
    rows = [
        {"clean": f"w{first} w0", "corrupt": f"w{first} w{other}", "answer": "w1", "foil": "w2"}
        for first in range(30)
        for other in (1, 2, 3)
    ]
    lab = ht.Lab(tiny.model(), ht.Task(rows * 2), tokenizer=tiny.TOKENIZER)
    chosen, fresh = search_rows(lab, 64)
    assert len({rows[row % 90]["clean"] for row in chosen}) == 16 and fresh == 3 * 14
    assert {row["clean"] for row in ht.Task(rows).exploration()} < {rows[row % 90]["clean"] for row in chosen}
    with pytest.raises(ht.InputError, match=r"too few prompts \(distinct pairs: 78; distinct clean prompts: 26\)"):
        search_rows(ht.Lab(tiny.model(), ht.Task(rows[:78]), tokenizer=tiny.TOKENIZER), 64)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (wired.task(47), {}, "too few prompts"),
        (wired.task(), {"rows": 3}, "rows is a whole number, 16 or more"),
        (wired.task(), {"tolerance": float("nan")}, "tolerance is a share"),
        (ht.Task([r | {"answer": r["foil"], "foil": r["answer"]} for r in wired.task(64)]), {}, "not shown to do"),
    ],
)
def test_refusals(task, options, message):
    with pytest.raises(ht.InputError, match=message):
        discover(task, **options)


def test_the_file_runs_from_anywhere_and_keeps_text_as_text(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    WIRING.save("model")
    odd = ['"""', "'\\", "{rows}", "'\"\n#", "\x1b[2J\u202e"]
    rows = [
        row | {column: f"{odd[index % 5]} {row[column]}" for column in ("clean", "corrupt")}
        for index, row in enumerate(without_positions(wired.task(80)))
    ]
    (prompts := project / "my \"pairs'.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = invoke("discover", "--prompts", prompts.name, "--model", "model", "-o", "out/found.py")
    assert done.exit_code == 0, done.output
    assert "Searching on 16 rows" in done.output and "64 other pairs are left" in done.output

    moved = shutil.move(project, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    (hypothesis,) = hypotheses_in(file := moved / "out" / "found.py").values()
    assert hypothesis.claims == ["sufficient"] and -1 in signs(hypothesis.circuit).values()
    assert len(hypothesis.found_on) == 16 and hypothesis.found_on < {row["clean"] for row in rows}
    assert invoke("run", file).exit_code == 0


def test_the_file_keeps_the_settings_of_the_search(tmp_path):
    found = ht.discovery.discover(WIRING.save(tmp_path / "model"), wired.task(), rows=16, mlps=True, backend="packed")
    changed = found.hypothesis.replace(
        task=ht.tasks.greater_than(bos=False), metric="log_probability", revision="v1", dtype="float16"
    )
    file = tmp_path / "found.py"
    file.write_text(hypothesis_file(type(found)(**vars(found) | {"hypothesis": changed}), file, "greater_than"))
    (read,) = hypotheses_in(file).values()
    assert read.circuit == changed.circuit and read.found_on == changed.found_on
    assert (read.task.name, read.task.bos, read.metric) == ("greater_than", False, "log_probability")
    assert read.model_options == {"revision": "v1", "dtype": "float16", "backend": "packed"}


@pytest.mark.parametrize(
    ("output", "message"),
    [("mine.py", "already exists"), ("found.txt", "ends in .py"), ("mine.py/a.py", "cannot write")],
)
def test_a_bad_output_is_refused_before_the_search(tmp_path, output, message):
    (mine := tmp_path / "mine.py").write_text("mine")
    done = invoke("discover", "--task", "ioi", "--model", "absent", "-o", tmp_path / output)
    assert done.exit_code == 4 and message in done.output and mine.read_text() == "mine"


def test_a_metric_whose_gradient_is_zero_in_the_whole_model():
    found = discover(wired.task(), metric="negative_kl", rows=16)
    heads = {str(site.component) for site in found.worths}
    assert heads >= {*WIRING.heads["movers"], *WIRING.heads["reader"]} and heads.isdisjoint(WIRING.heads["junk"])
    assert found.hypothesis.metric == "negative_kl"
