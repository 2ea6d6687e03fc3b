"""Verdicts, instruments and discovery on the hand-wired model, where one prompt of a row may open with more words."""

import random

import networkx as nx
import numpy as np
import pytest
from rich.console import Console

import hypotest as ht
import tiny
from hypotest.analysis.sae.tokens import tokens_at
from hypotest.report.plan import plan_view
from hypotest.runner.session import Session
from hypotest.testing import wired
from hypotest.testing.calibration.true import EVERY_CLAIM
from hypotest.testing.wired_weights import OPENERS
from hypotest_plugins import Ablation
from hypotest_plugins.controls import Perturbed
from hypotest_plugins.path_patching import recovered
from test_sae_clamping import basis

WIRING = wired.Wiring()


def task(count=400, **options):
    """The corrupt prompt has one more opening word, or the clean prompt has, or neither."""
    rng, rows = random.Random(0), []
    for index, row in enumerate(wired.task(count, **options)):
        if longer := ["corrupt", "clean", None][index % 3]:
            row = row | {longer: f"{rng.choice(OPENERS)} {row[longer]}"}
        rows.append(row | {name: row[name] + (longer == "clean") for name in ("@KEY", "@ITEM", "@CUE")})
    return ht.Task(rows)


def lab(count=24):
    return ht.Lab(WIRING.model, task(count), tokenizer=wired.TOKENIZER)


def test_check_shows_an_alignment_and_the_scope_counts_the_rows():
    plan, console = Session().plan("lookup", WIRING.hypothesis(task=task(90))), Console(width=200, record=True)
    console.print(plan_view(plan))
    shown, tested = " ".join(console.export_text().split()), plan.split.test.tolist()
    clean, corrupt = (plan.lab.task.rows[0][on].split() for on in ("clean", "corrupt"))
    assert "row 1, whose prompts differ in length" in shown
    assert f"{len(corrupt) - 2} '{corrupt[-2]}' from {len(clean) - 2} '{clean[-2]}'" in shown
    assert f"differ in length in {sum(row % 3 < 2 for row in tested)} of the {len(tested)} rows to test" in shown


@pytest.mark.slow
def test_the_true_circuit_survives_every_claim_and_a_decoy_does_not():
    result = ht.run(WIRING.hypothesis(claims=EVERY_CLAIM, task=task(1000)))
    assert result.verdict == "survived" and "differ in length" in result.scope
    assert ht.run(WIRING.hypothesis(WIRING.decoy(), task=task())).verdict == "falsified"


@pytest.mark.slow
def test_mean_ablation_steering_and_clamping_find_what_is_wired():
    graph = nx.DiGraph()
    graph.add_node("movers", components=WIRING.heads["movers"], at="END")
    by_means = WIRING.hypothesis(graph, "necessary", task=task(), experiments=[Ablation(method="mean")])
    assert ht.run(by_means).verdict == "survived"
    for attributes in ({"direction": ht.Direction()}, {"sae": basis(), "features": [0]}):
        graph = nx.DiGraph()
        graph.add_node("cat", components=["resid2@END"], **attributes)
        assert ht.run(WIRING.hypothesis(graph, task=task(one_way=True))).verdict == "survived"


@pytest.mark.slow
def test_discovery_finds_the_wired_heads():
    found = ht.discovery.discover(WIRING.model, task(), tokenizer=wired.TOKENIZER, rows=32)
    wanted = {head for name, heads in WIRING.heads.items() if name != "junk" for head in heads}
    assert {str(site.component) for site in found.hypothesis.circuit.sites()} == wanted


def test_a_random_change_control_of_edges_starts_from_the_corrupt_run():
    rows, circuit = tiny.lab(rows=tiny.unequal_rows()), ht.Circuit.of_sites([ht.Site.parse("m0@A")])
    moved = rows.read("m0@A", "corrupt", edits=ht.Patch("m0@A", ht.RandomChange("clean", 5)))
    expected = rows.run(ht.Patch("m0@A", moved), on="corrupt") - rows.run(on="corrupt")
    tiny.assert_close(recovered(rows, [Perturbed(circuit.nodes, circuit.edges, seed=5)])[0], expected)


def test_instruments_read_a_corrupt_prompt_as_they_would_if_it_were_the_clean_one():
    rows = tiny.unequal_rows(6)
    swapped = ({**row, "clean": row["corrupt"], "corrupt": row["clean"]} for row in rows)
    alone = [row | {"@A": row["@A"]["corrupt"], "@B": 0} for row in swapped]
    instruments = ht.instruments
    for read in (
        lambda lab, on: instruments.attention_between(lab, "A", on=on),
        lambda lab, on: instruments.attention_pattern(lab, "a1.h0", on=on),
        lambda lab, on: instruments.logit_lens(lab, on=on),
        lambda lab, on: instruments.lens_tokens(lab, on=on),
        lambda lab, on: instruments.attribute_logits(lab, on=on),
    ):
        ours, theirs = read(tiny.lab(rows=rows), "corrupt"), read(tiny.lab(rows=alone), "clean")
        tiny.assert_close(np.nan_to_num(ours.values), np.nan_to_num(theirs.values), note=ours.title)


def test_a_sweep_over_positions_takes_the_tokens_that_differ_together():
    row = {"clean": "w0 w1 w2 w3 w4", "corrupt": "w0 w7 w3 w4", "answer": "w8", "foil": "w9"}
    readout = ht.instruments.patch_stream(tiny.lab("llama", rows=[row]))
    assert readout.axes["position"] == ["BOS", "0 'w0'", "DIFF", "3 'w3'", "4 'w4'"]
    assert np.flatnonzero(np.abs(readout.values[0]) > 1e-4).tolist() == [2]


def test_sweeps_and_attribution_find_the_strongest_mover():
    rows, mover = lab(), f"{WIRING.heads['movers'][0]}@END"
    for direction in ("denoise", "noise"):
        for sweep in (ht.instruments.patch_heads, ht.instruments.attribute_nodes):
            readout = sweep(rows, "END", direction=direction)
            assert readout.values[readout.names == mover] == pytest.approx([0.75], abs=0.1)


def test_an_sae_reads_each_prompts_own_tokens():
    rows = tiny.lab(rows=tiny.unequal_rows())
    for site in ("resid1", "resid1@A"):
        tokens, where = tokens_at(rows, ht.Site.parse(site), "corrupt"), rows.mask(ht.Site.parse(site).at, "corrupt")
        where[:, 0] = False
        tiny.assert_close(tokens.values, rows.read("resid1", "corrupt").cpu()[where])
