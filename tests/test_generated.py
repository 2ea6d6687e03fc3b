"""Verdicts on generated text, on a model whose text is known by construction; scorers; and what is shown."""

import json
import math
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
import torch
import transformers

import hypotest as ht
import hypotest_plugins as built_in
import tiny
from hypotest.cli import main
from hypotest.core.record_files import record_of, save_record
from hypotest.report.methods import methods_of
from hypotest.report.page import page_html
from hypotest.testing import talker
from hypotest_plugins.directions import Directions

TALKER = talker.Talker(shouted=14)
LOUD, STUCK, IDLE = map(TALKER.axis, ("loud", "stuck", "idle"))
MODEL = {"model": TALKER.model, "tokenizer": talker.TOKENIZER}
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}"


def lab_of(task=None, **options):
    return ht.Lab(task=task or talker.task().take(8), **MODEL | options)


def judged(*components, paired=False, claims=None, options=None, **attributes):
    graph = nx.DiGraph()
    graph.add_node("node", components=components or ["resid1@END:"], **attributes)
    settings = {"task": talker.task(paired=paired), "claims": claims, "prompts": 64, **MODEL, **(options or {})}
    return ht.run(ht.Hypothesis("It <b>shouts</b>.", graph=graph, **settings), save=False)


def check_of(result, ending):
    (found,) = (check for check in result.checks if ending in check.subject)
    return found


@pytest.fixture(scope="module")
def loud():
    return judged(direction=ht.Direction(vector=LOUD))


def test_the_talker_recites_and_shouts_as_it_is_wired():
    lab = lab_of(ht.Task([{"clean": f"say barn barn {word}"} for word in talker.ROUND]), metric=talker.task().metric)
    assert lab.generate()[0] == "b c d e f g" and not lab.run().any()
    assert lab.run(ht.Add("resid1@END:", LOUD)).mean() == pytest.approx(14 / 21)
    assert lab.run(ht.Add("resid1@END", LOUD)).mean() == pytest.approx(14 / 21 / talker.NEW_TOKENS)
    assert set(lab.generate(ht.Add("resid1@END:", STUCK))) == {"A A A A A A"}


def test_a_true_direction_survives_with_its_known_effect(loud):
    assert loud.verdict == "survived" and loud.checks[0].estimate == pytest.approx(14 / 21, abs=0.06)
    assert check_of(loud, "fluency").estimate == 0 and loud.checks[0].curve.x == [0, 0.5, 1]


def test_a_direction_that_wrecks_the_text_is_falsified_although_it_moves_the_score():
    result = judged(direction=ht.Direction(vector=STUCK))
    assert (result.verdict, result.checks[0].estimate, check_of(result, "fluency").estimate) == ("falsified", 0, 1)
    assert result.checks[0].facts["effect with credit for wrecked texts, on the first 32 prompts"] == 1
    assert {sample.wrecked for sample in check_of(result, "fluency").samples if sample.run == "dose 1"} == {True}


@pytest.mark.slow
def test_an_effect_that_comes_from_a_few_wrecked_texts_does_not_survive():
    """Few enough for the fluency check, with scores large enough for the mean."""
    lab = lab_of(talker.task().take(400))
    starts = np.array([row["clean"][-1] in "ab" for row in lab.task])

    @dataclass(frozen=True)
    class Rare(ht.Experiment):
        name, claims = "rare", ("rare",)

        def checks(self, hypothesis):
            def runs(lab, _):
                return {"stuck": ht.Add("resid1@END:", starts[lab.rows, None] * STUCK)}

            yield ht.Check("rare", "it", lambda lab, _: [lab.run(*runs(lab, _).values())], above=0.2, runs=runs)

    metric = ht.Generated(lambda text, row: 10 * text.count("A"), 6)
    result = judged(
        claims=["rare"], options={"task": lab.task, "prompts": 256, "metric": metric, "experiments": [Rare()]}
    )
    assert [check.outcome for check in result.checks] == ["fail", "pass"]


def rewired(scale=1, **added):
    """The talker with a sharper unembedding, or with an axis added to a token's."""
    model = talker.Talker(shouted=14).model
    model.lm_head.weight *= scale
    for token, vector in added.items():
        model.lm_head.weight[talker.TOKENIZER.convert_tokens_to_ids(token)] += torch.tensor(vector)
    return {"model": model}


def test_a_text_that_is_cut_off_is_wrecked():
    lab = lab_of()
    (whole,) = lab.generate(rows=[0])
    texts = [[whole.of(" ".join(whole.split()[:kept]), [*whole.tokens[:kept], 0])] for kept in (0, 1, 6)]
    assert lab.metric.wrecked(lab.select([0]), [[whole], *texts]).ravel().tolist() == [False, True, True, True]


@pytest.mark.slow
def test_neither_controls_nor_a_rival_win_by_wrecking_the_text():
    graph = nx.DiGraph()
    graph.add_node("resid1@END:", direction=ht.Direction(vector=STUCK))
    options = rewired(A=1000 * TALKER.axis("echo"))
    rival = ht.Hypothesis("It sticks.", graph=graph, task=talker.task())
    result = judged(direction=ht.Direction(vector=LOUD), options={**options, "beats": rival})
    assert result.verdict == "survived" and result.checks[-1].estimate == result.checks[0].estimate


def test_text_that_suits_either_prompt_is_fluent():
    lab = lab_of(talker.task(paired=True).take(8), **rewired(scale=20))
    assert np.mean([nats.mean() for nats in lab.surprisals([lab.generate()], "corrupt")[0]]) > 4
    assert not lab.metric.wrecked(lab, [lab.generate()], "corrupt").any()


def test_answers_orient_rows_only_for_a_scorer_that_reads_its_row():
    rows = [
        {**row, "answer": "ab"[n % 2], "foil": "ba"[n % 2]} for n, row in enumerate(talker.task(paired=True).take(8))
    ]
    vector = ht.SteeringVector((ht.Site.parse("resid1@END:"),), ht.Direction())
    for score, signs in ((talker.share_of_capitals, {1}), (lambda text, row: row["answer"] in text.lower(), {1, -1})):
        assert set(vector.orientation(lab_of(ht.Task(rows), metric=ht.Generated(score, 6))).signs) == signs


def test_fluency_is_withheld_on_too_few_tokens():
    result = judged(direction=ht.Direction(vector=STUCK), options={"metric": ht.Generated(lambda t, _: t == "A", 1)})
    assert result.verdict != "survived" and "cannot be judged" in check_of(result, "fluency").reason


@pytest.mark.slow
@pytest.mark.parametrize(("head", "verdict"), [("a0.h0", "survived"), ("a0.h1", "falsified")])
def test_heads_are_judged_on_text(head, verdict):
    result = judged(head, paired=True, claims=["contributes", "necessary", "sufficient"])
    assert result.verdict == verdict and not result.errors
    effects = [c.estimate for c in result.checks if c.subject in ("positive nodes", "all nodes")]
    assert effects == pytest.approx([int(verdict == "survived")] * 3, abs=1e-6)
    assert sum("fluency" in check.subject for check in result.checks) == 2


@pytest.mark.slow
def test_every_other_experiment_runs_on_text():
    graph = nx.DiGraph([("input", "a0.h0"), ("a0.h0", "logits")])
    graph.nodes["a0.h0"]["attends"] = 0
    claims = ["wired", "edges_sufficient", "attends", "minimal", "scrubbed"]
    task = talker.task(paired=True)
    result = ht.run(
        ht.Hypothesis("So.", graph=graph, task=task, claims=claims, prompts=64, **MODEL), save=False, thorough=True
    )
    found = {c.claim: c.estimate for c in reversed(result.checks) if not c.controls and "fluency" not in c.subject}
    assert not result.errors and found.keys() == set(claims) and "Only the first generated token" in result.scope
    assert [found[claim] for claim in claims[:4]] == pytest.approx([1] * 4)


@pytest.mark.slow
def test_an_sae_clamp_is_judged_on_text():
    class Axes:
        rows = torch.linalg.qr(torch.cat([torch.tensor(LOUD)[:, None], torch.eye(talker.WIDTH)], 1)).Q.T
        rows = rows * (rows[0] @ torch.tensor(LOUD))

        def encode(self, values):
            return values @ self.rows.T

        def decode(self, features):
            return features @ self.rows

    result = judged(sae=Axes(), features=[0], clamp=1.0)
    assert result.checks[0].estimate == pytest.approx(14 / 21, abs=0.06) and check_of(result, "fluency").estimate == 0
    assert {sample.run.partition(" (")[0] for sample in check_of(result, "fluency").samples} >= {"clamped", "control"}


@pytest.mark.slow
def test_a_direction_is_projected_out_of_every_layer_unless_its_own_is_asked_for():
    """At resid2, the loud axis has been read already."""
    node = {"direction": ht.Direction(vector=LOUD), "paired": True, "claims": ["necessary"]}
    everywhere = judged("resid2@END:", **node)
    own = judged("resid2@END:", options={"experiments": [built_in.Steering(project="own")]}, **node)
    assert (everywhere.verdict, everywhere.checks[0].estimate) == ("survived", 1)
    assert (own.verdict, own.checks[0].estimate) == ("falsified", 0)
    assert "does not show that its own layer matters" in everywhere.scope


@tiny.each(("gpt2", "gemma2", "opt"), quick=("gpt2",))
def test_projecting_out_of_every_layer_leaves_none_in_any_block_s_input(family):
    lab, vector = tiny.lab(family), np.arange(tiny.WIDTH, dtype=np.float32)
    directions = Directions((ht.Site("resid", 1),), ht.Direction(vector=vector))
    streams = [f"resid{layer}" for layer in range(tiny.LAYERS)]
    for candidate in (None, -vector):
        for values in lab.read(streams, edits=directions.removed(lab, candidate, everywhere=True)):
            assert (values.cpu() @ torch.tensor(vector)).abs().max() < 1e-3


def test_random_controls_at_several_layers_have_the_directions_own_norms_and_angles():
    own = np.stack([LOUD, 2 * LOUD + IDLE])
    directions = Directions((ht.Site("resid", 1), ht.Site("resid", 2)), ht.Direction(vector=own))
    drawn = directions.random_controls.draw(lab_of(), np.random.default_rng(0)).reshape(2, -1)
    np.testing.assert_allclose(drawn @ drawn.T, own @ own.T, atol=1e-5)
    assert abs(drawn[0] @ LOUD) < 0.4


@pytest.mark.slow
def test_doses_are_the_users_or_the_largest_that_keep_the_text_fluent():
    weak = ht.Direction(vector=LOUD / 8 + STUCK / 64)
    assert judged(direction=weak).verdict == "falsified"
    given = judged(direction=weak, options={"experiments": [built_in.Steering(doses=[8, 4])]})
    assert (given.verdict, given.checks[0].curve.x) == ("survived", [0, 4, 8])
    chosen = judged(direction=weak, options={"experiments": [built_in.Steering(doses="auto")]})
    assert (chosen.verdict, chosen.checks[0].facts["chosen dose"]) == ("survived", 16)  # it sticks from 64 / 3
    np.testing.assert_allclose(ht.Direction.from_result(chosen).given[0], 16 * weak.given)


def test_asking_in_the_prompt_is_shown_beside_the_effect():
    """With two words of manner, the head takes half of each."""
    result = judged(direction=ht.Direction(vector=LOUD), ask="shout")
    (asked,) = (value for name, value in result.checks[0].facts.items() if "asking" in name)
    rows = [{"clean": f"shout {prompt.clean}"} for prompt in result.task.prompts[:32]]
    assert asked == pytest.approx(lab_of(ht.Task(rows), metric=talker.task().metric).run().mean()) and asked > 0
    assert not result.untested


@pytest.mark.slow
def test_system_prompts_give_a_direction_whose_questions_are_not_tested():
    tokenizer = tiny.word_tokenizer(list(talker.TOKENIZER.convert_ids_to_tokens(range(2, len(talker.TOKENIZER)))))
    tokenizer.chat_template = CHAT_TEMPLATE
    questions = [row["clean"].partition(" ")[2] for row in talker.task().take(160)]
    direction = ht.Direction.from_system_prompts(["shout", "yell"], ["say", "sigh"], questions[:12])
    task = ht.Task.from_texts(questions).as_chat("mutter")
    result = judged(direction=direction, options={"task": task, "tokenizer": tokenizer, "metric": talker.task().metric})
    assert result.verdict == "survived" and result.task.found_on_rows == len(set(questions[:12]))
    np.testing.assert_allclose(ht.Direction.from_result(result).given[0], LOUD, atol=1e-4)
    again = {"task": task, "tokenizer": tokenizer, "metric": talker.task().metric, "prompts": 8}
    for other in (ht.Direction.from_result(result), ht.Direction(direction.positive, direction.negative)):
        assert judged(direction=other, options=again).task.found_on_rows == result.task.found_on_rows
    with pytest.raises(ht.InputError, match="no chat template"):
        judged(direction=direction)


def test_the_record_and_the_page_show_the_text(loud):
    samples = check_of(loud, "fluency").samples
    assert [s.run for s in samples[:3]] == [
        "unedited",
        "dose 1",
        "control (random directions of the same norm), dose 1",
    ]
    assert samples[0].text.islower() and samples[1].text.lower() == samples[0].text != samples[1].text
    methods = methods_of(loud, {})
    assert "generated up to 6 tokens greedily" in methods and "a rise in wrecked texts below 0.2" in methods
    marked = loud.model_copy(deep=True)
    check_of(marked, "fluency").samples[1].text = "<script>\x1b[31m[bold]"
    assert "&lt;script&gt;" in (page := page_html(record_of([marked]))) and "<script>" not in page
    assert "\x1b" not in str(marked) and "[bold]" in str(marked)


def command(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["hypotest", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


def test_a_tested_direction_is_saved_and_swept_from_the_command_line(loud, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_record(record_of([loud]), record := tmp_path / "record.json")
    assert command(monkeypatch, "report", record, "--direction", "loud.gguf") == 0
    (tmp_path / "prompts.csv").write_text("\n".join(["clean", *(row["clean"] for row in talker.task().take(12))]))
    capsys.readouterr()
    line = "sweep steering --prompts prompts.csv --vector loud.gguf --contains A --doses 1 --max-new-tokens 6 --json"
    assert command(monkeypatch, *line.split(), "--model", TALKER.save(tmp_path / "model")) == 0
    (cell,) = json.loads(capsys.readouterr().out)["cells"]
    assert (cell["name"], cell["value"], cell["share wrecked"]) == ("resid1@END: x 1", 0, 0)  # substrings ignore case
    assert cell["first text"] == repr(lab_of().generate(ht.Add("resid1@END:", LOUD))[0]) != cell["first text"].lower()


def test_the_sweep_gives_no_credit_for_wrecked_text():
    """A little of the stuck axis puts one more word in capitals."""
    lab = lab_of(ht.Task([{"clean": f"say barn barn {word}"} for word in talker.ROUND]), metric=talker.task().metric)
    readout = ht.instruments.steer_layers(lab, ht.Direction(vector=LOUD + STUCK / 8), layers=[1, 2], doses=[1, 4])
    np.testing.assert_allclose(readout.values, [[15 / 21, 0], [0, 0]], atol=1e-6)
    assert readout.columns["share wrecked"].tolist() == [[0, 1], [0, 0]]
    assert readout.columns["with wrecked texts"][0, 1] == 1


def test_substrings_match_in_any_case_and_with_either_apostrophe():
    texts = [["I\N{RIGHT SINGLE QUOTATION MARK}M sorry", "Sure", "i cannot", ""]]
    assert ht.Generated(["I'm sorry", "I cannot"]).scores(lab_of().select(range(4)), texts).tolist() == [[1, 0, 1, 0]]


def test_a_classifier_scores_by_its_label_however_it_is_given(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=32, id2label={0: "calm", 1: "loud"}, initializer_range=1.0, **sizes)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config).eval()
    for part in (model, tiny.TOKENIZER):
        part.save_pretrained(tmp_path)
    texts, lab = ["w1 w2 w3", "w4", "w1 w2 w3"], lab_of().select(range(3))
    expected = [model(torch.tensor([tiny.TOKENIZER.encode(text)])).logits.softmax(-1)[0, 1].item() for text in texts]
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tiny.TOKENIZER, device="cpu")
    for given in (tmp_path, type(model).from_pretrained(tmp_path), pipeline):
        np.testing.assert_allclose(ht.Generated(given, label="loud").scores(lab, [texts])[0], expected, atol=1e-5)
    model.classifier.weight.data *= 0
    model.save_pretrained(tmp_path)
    assert ht.Generated(tmp_path, label="loud").scores(lab, [texts]).tolist() == [[0.5] * 3]
    with pytest.raises(ht.InputError, match="label=: calm or loud"):
        ht.Generated(pipeline)
    with pytest.raises(ht.InputError, match="Did you mean 'loud'"):
        ht.Generated(tmp_path, label="LOUD").scores(lab, [texts])


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda text, row: row["topic"], r"row 1: on the text '[a-u ]+', the scorer score raised KeyError: 'topic'"),
        (lambda text, row: math.nan, "gave nan. It must give a finite number"),
        (lambda text, row: None, "gave None"),
        (lambda text, row: "1", "gave '1'"),
        (lambda text: 1, "must take two arguments"),
        ("I cannot", "a list of substrings"),
        ([], "a list of substrings"),
    ],
)
def test_a_bad_scorer_is_named_with_its_text(score, message):
    with pytest.raises(ht.InputError, match=message):
        lab_of(metric=ht.Generated(score, 6)).run()


def test_what_text_cannot_do_is_said():
    with pytest.raises(ht.InputError, match=r"5 tokens and 12 new ones would pass the model's context of 16"):
        judged(direction=ht.Direction(vector=LOUD), options={"metric": ht.Generated(["A"], 12)})
    with pytest.raises(ht.InputError, match="text, which has no gradient"):
        lab_of().gradients("resid1")
