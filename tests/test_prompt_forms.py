"""Chats and token ids become the tokens that the model expects, and go through a verdict as texts do."""

import copy
from functools import cache

import pytest
import transformers

import hypotest as ht
import tiny
from hypotest.data.exploration import is_exploration
from hypotest.data.history import note_read
from hypotest.lab.prompts import Prompts
from hypotest.report.methods import methods_of
from hypotest.testing.tiny import tiny_hypothesis

QUESTION = {"role": "user", "content": "What is the capital of France?"}
CONTENTS = "{% for message in messages %}{{ message.content }} {% endfor %}"


@cache
def smol():
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def chatty(template="<s> " + CONTENTS, **settings):
    tokenizer = copy.deepcopy(tiny.TOKENIZER)
    for name, value in {"chat_template": template, **settings}.items():
        setattr(tokenizer, name, value)
    return tokenizer


def encoded(row, tokenizer=tiny.TOKENIZER, **options):
    return Prompts(ht.Task([row], **options), tokenizer, 64).encoded[0]


def chat(text):
    return [{"role": "user", "content": text}]


def ids(text):
    return tiny.TOKENIZER.encode(text)


def test_a_chat_is_its_templates_tokens_and_the_answer_opens_the_reply():
    row = encoded({"clean": [QUESTION], "answer": "Paris"}, smol())
    assert list(row.prompts["clean"]) == smol().apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
    assert list(row.answers[0]) == smol().encode("Paris")


@pytest.mark.parametrize("start", ["It is", "It is "])
def test_a_final_assistant_message_is_continued(start):
    row = encoded({"clean": [QUESTION, {"role": "assistant", "content": start}], "answer": "Paris"}, smol())
    whole = [QUESTION, {"role": "assistant", "content": "It is Paris"}]
    expected = smol().apply_chat_template(whole, continue_final_message=True)["input_ids"]
    assert (list(row.prompts["clean"] + row.answers[0]), len(row.answers[0])) == (expected, 1)


@pytest.mark.parametrize(
    ("tokenizer", "text"),
    [(chatty(), "<s> w1 w2"), (chatty(CONTENTS), "w1 w2"), (chatty(CONTENTS, bos_token=None), "w1 w2")],
)
def test_the_template_alone_decides_on_bos(tokenizer, text):
    row = encoded({"clean": chat("w1 w2")}, tokenizer)
    assert (list(row.prompts["clean"]), row.bos) == (ids(text), text.startswith("<s>"))


@pytest.mark.parametrize(
    ("row", "tokenizer", "message"),
    [
        ({"clean": chat("w1")}, tiny.TOKENIZER, "has no chat template"),
        ({"clean": chat("w1")}, chatty("{{ raise_exception('No users') }}"), "template refuses .*No users"),
        ({"clean": [3, 32]}, tiny.TOKENIZER, "there is no token 32: this tokenizer's ids are 0 to 31"),
        ({"clean": "w1", "answer_id": 99}, tiny.TOKENIZER, "there is no token 99"),
        ({"clean": [0]}, tiny.TOKENIZER, "the prompt has no tokens"),
        ({"clean": "w1", "answer": "w2", "foil_id": 4}, tiny.TOKENIZER, "does not tell the answer from the foil"),
    ],
)
def test_rows_that_cannot_be_tokenised_are_named_and_counted(row, tokenizer, message):
    with pytest.raises(ht.InputError, match=f"row 1: .*{message}.*\n2 more rows are bad"):
        Prompts(ht.Task([row] * 3), tokenizer, 64)


@pytest.mark.parametrize(
    ("given", "bos", "expected"), [([3, 4], True, (0, 3, 4)), ([0, 3, 4], True, (0, 3, 4)), ([3, 4], False, (3, 4))]
)
def test_ids_get_one_bos(given, bos, expected):
    assert encoded({"clean": given}, bos=bos).prompts["clean"] == expected


@cache
def as_text():
    hypothesis = tiny_hypothesis(claims=["contributes"], prompts=32)
    return hypothesis, ht.Lab(hypothesis.model, hypothesis.task, tokenizer=tiny.TOKENIZER).gaps()


@pytest.mark.parametrize("form", [chat, ids])
def test_every_form_scores_as_its_text_and_is_split_recorded_and_remembered(form):
    text, gaps = as_text()
    rows = [{**row, "clean": form(row["clean"]), "corrupt": form(row["corrupt"])} for row in text.task]
    for row in rows:
        row["answer_id"] = ids(row.pop("answer"))
    task = ht.Task(rows)
    tiny.assert_close(ht.Lab(text.model, task, tokenizer=chatty()).gaps(), gaps)

    found, typed, read, *_ = fresh = [index for index, row in enumerate(task) if not is_exploration(row)]
    note_read([task.rows[read]["clean"]])
    found_on = [rows[found]["clean"], text.task.rows[typed]["clean"]]
    options = {"model": text.model, "tokenizer": chatty(), "graph": text.graph, "claims": text.claims}
    result = ht.run(ht.Hypothesis("A guess.", task=task, found_on=found_on, require_correct=False, **options))
    assert (result.task.found_on_rows, result.task.read_rows) == (2, 1)
    assert {prompt.row for prompt in result.task.prompts} <= set(fresh[3:])
    first = result.task.prompts[0]
    assert (first.clean, first.answer) == (
        str(task.rows[first.row]["clean"]),
        [f"token ids {rows[first.row]['answer_id']}"],
    )
    assert ("chat template" in methods_of(result, {})) == (form is chat)
