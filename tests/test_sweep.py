"""The sweep command, on a tiny model of each family."""

import copy
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
import transformers

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from hypotest.cli import main
from hypotest.cli.options import rows_to_read
from hypotest.cli.sweep import BUILT_IN_ROWS
from hypotest.cli.sweep_kinds import KINDS
from hypotest.runner.session import Session

PAIRS = "--prompts pairs.jsonl"
# Each kind's command line, and the arguments that it means.
CASES = {
    "heads": (f"{PAIRS} --at END --direction noise", {"at": "END", "direction": "noise"}),
    "mlps": (f"{PAIRS} --at A+1", {"at": "A+1"}),
    "positions": (
        f"{PAIRS} --sites 0.1,m1 --positions B --positions END",
        {"sites": ["a0.h1", "m1"], "positions": ["B", "END"]},
    ),
    "stream": (PAIRS, {}),
    "paths": (
        f"{PAIRS} --receivers a2.h0 --into k --no-through-mlps",
        {"receivers": "a2.h0", "into": "k", "through_mlps": False},
    ),
    "nodes": (f"{PAIRS} --by-position --verify 0", {"by_position": True, "verify": 0}),
    "neurons": (f"{PAIRS} --at END --layers 2,0 --verify 3", {"at": "END", "layers": [0, 2], "verify": 3}),
    "trace": (
        f"{PAIRS} --subject DIFF --restore mlp --noise 2.5 --window 2 --samples 2",
        {"subject": "DIFF", "restore": "mlp", "noise": 2.5, "window": 2, "samples": 2},
    ),
    "knockout": (f"{PAIRS} --query B --key A", {"query": "B", "key": "A"}),
    "knockout-layers": (f"{PAIRS} --positions A,B --window 2", {"positions": ["A", "B"], "window": 2}),
    "steering": (f"{PAIRS} --layers 1,2 --doses -1,0.5 --at B", {"layers": [1, 2], "doses": [-1, 0.5], "at": "B"}),
    "edges": (f"{PAIRS} --steps 2 --verify 3", {"steps": 2, "verify": 3}),
    "logits": (f"{PAIRS} --on corrupt", {"on": "corrupt"}),
    "logit-lens": (PAIRS, {}),
    "lens-tokens": (f"{PAIRS} --row 1", {"row": 1}),
    "probes": (f"{PAIRS} --at B", {"at": "B"}),
    "pattern": (f"{PAIRS} --head 1.2", {"head": "a1.h2"}),
    "attention": (f"{PAIRS} --query B --key A", {"query": "B", "key": "A"}),
    "induction": ("", {}),
    "previous-token": ("--sequences 2 --length 5", {"sequences": 2, "length": 5}),
    "duplicate-token": (PAIRS, {}),
    "qk": ("--head a1.h0 --sentence w7", {"head": "a1.h0", "tokens": "w7"}),
    "ov": (f"{PAIRS} --head a1.h0", {"head": "a1.h0"}),
    "copying": ("", {}),
    "composition": ("--head a2.h1 --into v", {"head": "a2.h1", "into": "v"}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for family in tiny.FAMILIES:
        copy.deepcopy(tiny.model(family)).save_pretrained(folder / family)
        tiny.TOKENIZER.save_pretrained(folder / family)
    return folder


@pytest.fixture
def sweep(models, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds pairs.jsonl, and gives its exit code, output and error output."""
    monkeypatch.chdir(tmp_path)
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, tiny.task(rows=10))))

    def run(line, family="gpt2"):
        monkeypatch.setattr("sys.argv", ["hypotest", "sweep", *line.split(), "--model", str(models / family)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@tiny.each(quick=("gpt2",))
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"fit-lens", "tuned-lens", "features"}))
def test_each_kind_gives_its_instruments_values(sweep, monkeypatch, kind, family):
    if family != "gpt2":
        monkeypatch.setattr(instruments.Readout, "save", lambda *_: None)
    if family == "qwen2":  # transformers would read the tiny word-level tokenizer as Qwen's own BPE
        monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: tiny.TOKENIZER)
    line, arguments = CASES[kind]
    code, output, table = sweep(f"{kind} {line} --json", family)
    if kind == "neurons" and family in tiny.MIXTURES:
        assert code == 4 and "mixtures of experts" in " ".join(table.split())
        return
    if kind == "qk" and tiny.lab(family).weights("a1").qk_normed:
        assert code == 4 and "norms its queries and keys" in " ".join(table.split())
        return
    assert code == 0, table
    data = json.loads(output, parse_constant=pytest.fail)
    expected = getattr(instruments, KINDS[kind].instrument)(tiny.lab(family, rows=10), **arguments)
    np.testing.assert_allclose(np.array(data["values"], float), expected.values, atol=1e-4)
    assert (data["kind"], data["axes"]) == (kind, expected.axes)
    assert expected.title in table
    assert ("prompts were not used" in table) == (kind == "duplicate-token")
    if family == "gpt2":
        (picture,) = Path(".hypotest/sweeps").iterdir()
        assert expected.title in {element.text for element in ElementTree.parse(picture).iter()}


def test_one_pair_is_traced_token_by_token(sweep):
    Path("pair.csv").write_text("clean,corrupt,answer,foil\nw1 w2 w3,w1 w4 w3,w5,w6\n")
    code, output, _ = sweep("stream --prompts pair.csv --picture out/trace.png")
    lines = [line.split() for line in output.splitlines()]
    assert code == 0
    assert lines[1] == ["site", "BOS", "0", "'w1'", "1", "'w2'", "2", "'w3'"]
    assert lines[2] == ["resid0", "0.000", "0.000", "1.000", "0.000"]
    assert Path("out/trace.png").read_bytes().startswith(b"\x89PNG")


def test_limit_and_metric_reach_the_lab(sweep):
    data = json.loads(sweep(f"logit-lens {PAIRS} --limit 3 --metric log_probability --json")[1])
    assert data["values"][-1] == pytest.approx(tiny.lab(rows=3, metric="log_probability").run().mean(), abs=1e-4)


def test_a_fitted_lens_is_read_back_for_its_own_model_alone(sweep):
    Path("text.txt").write_text(" ".join(random.Random(0).choices(tiny.WORDS, k=2000)))
    fit = "fit-lens --text text.txt --lens lens --steps 10"
    assert sweep(fit)[0] == 0
    saved = Path("lens/params.pt").read_bytes()
    tuned, plain = (json.loads(sweep(f"{line} {PAIRS} --json")[1]) for line in ("tuned-lens --lens lens", "logit-lens"))
    assert tuned["cells"][0]["KL from final"] < plain["cells"][0]["KL from final"]
    assert "is a tuned lens for" in sweep(f"tuned-lens --lens lens {PAIRS}", "llama")[2]
    assert "already holds" in sweep(f"{fit} --seed 1")[2]
    assert Path("lens/params.pt").read_bytes() == saved


@pytest.mark.parametrize("make", [ht.tasks.ioi, ht.tasks.induction, ht.tasks.greater_than])
def test_a_built_in_task_is_read_on_rows_that_a_verdict_does_not_test(make):
    hypothesis = ht.Hypothesis("It matters.", task=make(), graph=nx.DiGraph([("m0", "logits")]), max_prompts=256)
    plan = Session().plan("h", hypothesis)
    read = {row["clean"] for row in rows_to_read(make(), None, BUILT_IN_ROWS, all_rows=False)}
    assert len(read) == 32
    assert read.isdisjoint(plan.lab.task.rows[row]["clean"] for row in plan.split.test)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"head {PAIRS}", "Did you mean 'heads'"),
        ("heads", "--prompts FILE or --task NAME"),
        (f"heads {PAIRS} --steps 0", "takes no --steps. Its own options are: --at, --direction."),
        (f"tuned-lens {PAIRS}", "needs --lens"),
        (f"trace {PAIRS}", "needs --subject"),
        (f"neurons {PAIRS} --layers m1", "a layer is a whole number"),
        ("heads --sentence w1", "not a --sentence"),
        ("pattern --head 0.0", "one of --sentence"),
        (f"heads {PAIRS} --picture pairs.jsonl", ".svg or .png"),
        (f"heads {PAIRS} --top 0", "--top"),
        ("fit-lens --text none.txt --lens lens", "cannot read none.txt"),
    ],
)
def test_bad_input_is_a_usage_error_that_writes_nothing(sweep, line, message):
    code, output, error = sweep(line)
    assert (code, output) == (4, "")
    assert message in error
    assert [path.name for path in Path().iterdir()] == ["pairs.jsonl"]
