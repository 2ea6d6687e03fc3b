"""The ways to state a direction, and the rows that a given vector has for a node."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import hypotest as ht
from hypotest.core.architecture import Architecture
from hypotest.data.prompts import Chat, TokenIds

MODEL = Architecture(layers=4, heads=1, width=2, head_width=2, context=8)
ROWS = [[0, 1], [10, 11], [20, 21], [30, 31], [40, 41]]
PAIR = {"positive": ["a"], "negative": ["b"]}


def chat(**messages):
    return Chat(tuple(messages.items()))


def answered(clean, answer, foil, join=" ", **options):
    task = ht.Task([{"clean": clean, "answer": answer, "foil": foil}], join=join)
    direction = ht.Direction.from_answers(task, **options)
    return (*direction.positive, *direction.negative)


def result_of(*nodes):
    stored = [
        {"direction": {"node": node, "layers": [1, 3], "vector": ROWS[index : index + 2], "model_type": "llama"}}
        for index, node in enumerate(nodes)
    ]
    return SimpleNamespace(checks=[SimpleNamespace(data=data) for data in [{}, *stored, {"other": 1}]])


def test_a_direction_loads_neither_torch_nor_gguf():
    code = "import sys, hypotest as ht; ht.Direction(vector=[1, 2]); print({'torch', 'gguf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"positive": ["a", "b"], "negative": ["c"], "paired": True}, "2 positive and 1 negative"),
        ({"positive": {"a", "b"}, "negative": ["c", "d"], "paired": True}, "give them as lists"),
        ({"paired": True}, "0 positive and 0 negative"),
        ({**PAIR, "paired": "yes"}, "paired is True or False"),
        ({"one_way": 1}, "one_way is True or False"),
        ({**PAIR, "tokens": "first"}, "'last' or 'mean', not 'first'"),
        ({"vector": [1, 2], "tokens": "last"}, "does not go with a vector"),
        ({"source": 3}, "source is a text"),
        ({"questions": "Why?"}, "questions are a list"),
        ({"questions": [""]}, "each of a Direction's questions"),
        ({**PAIR, "layers": [1]}, "layers go with a vector"),
        ({"vector": ROWS, "layers": [1, 2]}, r"shape \[2, width\], not \[5, 2\]"),
        *(({"vector": ROWS[:2], "layers": bad}, "ascending") for bad in ([2, 1], [1, 1], [-1, 0], [1.0, 2], 3, [])),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(ht.InputError, match=message):
        ht.Direction(**fields)


def test_the_key_tells_apart_what_changes_a_test():
    texts = ["b", "a"], ["c", "d"]
    assert ht.Direction(*texts, source="notes").key == ((["a", "b"], ["c", "d"], "means"), None)
    options = [{}, {"paired": True}, {"tokens": "last"}, {"tokens": "mean"}, {"one_way": True}]
    directions = [ht.Direction(*texts, **each) for each in options]
    directions += [ht.Direction(["a", "b"], ["c", "d"], paired=True)]
    directions += [ht.Direction(vector=[[1, 2]], layers=layers) for layers in (None, [0], [1])]
    assert len({repr(direction.key) for direction in directions}) == 9
    assert ht.Direction(["a", "b"], ["d", "c"], paired=True).key == directions[1].key


@pytest.mark.parametrize(
    ("fields", "layers", "expected"),
    [
        ({"vector": [1, 2]}, [1, 3], [[1, 2], [1, 2]]),
        ({"vector": [1, 2], "layers": [3]}, [3], [[1, 2]]),
        ({"vector": ROWS[:2]}, [2, 4], [[0, 1], [10, 11]]),
        ({"vector": ROWS[:4]}, [1, 2, 3, 4], ROWS[:4]),
        ({"vector": ROWS}, [2, 4], [[20, 21], [40, 41]]),
        ({"vector": ROWS[:3], "layers": np.array([1, 2, 4])}, [2, 4], [[10, 11], [20, 21]]),
        ({"vector": ROWS[:3], "layers": range(1, 4)}, [1], [[0, 1]]),
    ],
)
def test_rows_for_a_node(fields, layers, expected):
    assert ht.Direction(**fields).at(layers, MODEL).tolist() == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"vector": [1, 2, 3]}, r"shape \[2\], not \[3\]"),
        ({"vector": [[1, 2, 3]]}, r"shape \[1, 2\], not \[1, 3\]"),
        ({"vector": [ROWS]}, r"\[layers, width\], not \[1, 5, 2\]"),
        ({"vector": 2.0}, r"\[layers, width\], not \[\]"),
        ({"vector": ROWS[:3]}, r"has 3 rows.*node's layers \(1\).*resid4 \(5\)"),
        ({"vector": [1, np.nan]}, "NaN or infinite at 1 of its 2"),
        ({"vector": ROWS[:4], "layers": [0, 1, 2, 4]}, "no vector for resid3. It has resid0 to resid2 and resid4"),
        ({"vector": [1, 2], "layers": [2]}, "no vector for resid3. It has resid2"),
        (PAIR, "has no vector"),
    ],
)
def test_vectors_that_do_not_fit(fields, message):
    with pytest.raises(ht.InputError, match=message):
        ht.Direction(**fields).at([3], MODEL)


def test_sites():
    assert ht.Direction(vector=ROWS[:2], layers=[0, 11]).sites == ["resid0", "resid11"]
    with pytest.raises(ht.InputError, match="does not name its layers"):
        _ = ht.Direction(vector=[1, 2]).sites


def test_system_prompts_are_paired_on_each_question():
    begun = [{"role": "user", "content": "How?"}, {"role": "assistant", "content": "Well,"}]
    direction = ht.Direction.from_system_prompts(["Glad.", "Kind."], ["Sad.", "Rude."], ["Why?", begun], "probe")
    for side, systems in ((direction.positive, ["Glad.", "Kind."]), (direction.negative, ["Sad.", "Rude."])):
        assert side == (
            chat(system=systems[0], user="Why?"),
            chat(system=systems[0], user="How?", assistant="Well,"),
            chat(system=systems[1], user="Why?"),
            chat(system=systems[1], user="How?", assistant="Well,"),
        )
    assert (direction.paired, direction.tokens, direction.one_way, direction.method) == (True, "last", False, "probe")
    assert direction.source == "2 pairs of system prompts on 2 questions"
    assert direction.held_out[8:] == ["Why?", chat(user="How?", assistant="Well,"), chat(user="Why?")]


def test_system_prompts_on_a_task():
    direction = ht.Direction.from_system_prompts("Glad.", "Sad.", ht.Task.from_texts(["Why?"]))
    assert direction.negative == (chat(system="Sad.", user="Why?"),)
    assert direction.source == "1 pair of system prompts on 1 question"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", ["b", "c"], ["Why?"]), "1 positive and 2 negative"),
        (({"a"}, {"b"}, ["Why?"]), "give them as lists"),
        (("a", None, ["Why?"]), "a text or a list of texts"),
        (("a", " ", ["Why?"]), "none of them empty"),
        (("a", "a", ["Why?"]), "both the positive and the negative"),
        (("a", "b", "Why?"), "questions are a list"),
        (("a", "b", []), "at least one question"),
        (("a", "b", ["Why?", [1, 2]]), "question 2: token ids"),
        (("a", "b", [chat(system="Be brief.", user="Why?")]), "question 1: it has a system message"),
    ],
)
def test_bad_system_prompts(arguments, message):
    with pytest.raises(ht.InputError, match=message):
        ht.Direction.from_system_prompts(*arguments)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("Pick:", "(A)", "(B)"), ("Pick: (A", "Pick: (B")),
        (("Pick: ", " (A).\n", " (B).\n"), ("Pick: (A", "Pick: (B")),
        (("Pick: (", "A)", "B)"), ("Pick: (A", "Pick: (B")),
        (("Pick:\n", "A", "B"), ("Pick:\nA", "Pick:\nB")),
        (("So", "yes!", "no."), ("So yes!", "So no.")),
        (("Two", ["cats", "mice"], "dogs"), ("Two cats", "Two dogs")),
        (("So", "?", "??"), ("So ?", "So ??")),
        (("In 17", "45", "12", ""), ("In 1745", "In 1712")),
        ((chat(user="Q"), " (A)", " (B)"), (chat(user="Q", assistant="(A"), chat(user="Q", assistant="(B"))),
        (
            (chat(user="Q", assistant="I say"), "yes", "no"),
            (chat(user="Q", assistant="I say yes"), chat(user="Q", assistant="I say no")),
        ),
        (([5, 6], TokenIds((7,)), TokenIds((8, 9))), (TokenIds((5, 6, 7)), TokenIds((5, 6, 8, 9)))),
    ],
)
def test_answers_follow_their_prompt(row, expected):
    assert answered(*row) == expected


def test_answers_as_replies():
    task = ht.Task([{"clean": "P", "answer": "(A)", "foil": "(B)"}, {"clean": "Q", "answer": "(B)", "foil": "(A)"}])
    direction = ht.Direction.from_answers(task, chat=True)
    assert direction.positive == (chat(user="P", assistant="(A"), chat(user="Q", assistant="(B"))
    assert direction.negative == (chat(user="P", assistant="(B"), chat(user="Q", assistant="(A"))
    assert direction.questions == ("P", "Q", chat(user="P"), chat(user="Q"))
    assert (direction.paired, direction.tokens, direction.one_way) == (True, "last", True)
    assert direction.source == "the two answers to 2 questions"


def test_bad_answers():
    with pytest.raises(ht.InputError, match=r"row 2: .* has no foil"):
        ht.Direction.from_answers(ht.Task([{"clean": "P", "answer": "a", "foil": "b"}, {"clean": "Q", "answer": "a"}]))
    with pytest.raises(ht.InputError, match=r"takes an ht\.Task"):
        ht.Direction.from_answers(["P"])
    with pytest.raises(ht.InputError, match="all of them as token ids, or none"):
        answered([1, 2], "a", "b")


def test_the_direction_of_a_result():
    only, second = ht.Direction.from_result(result_of("joy")), ht.Direction.from_result(result_of("joy", "ire"), "ire")
    assert (only.given.tolist(), only.sites, only.model_type) == (ROWS[:2], ["resid1", "resid3"], "llama")
    assert second.at([3], MODEL).tolist() == [[20, 21]]


@pytest.mark.parametrize(
    ("result", "node", "message"),
    [
        (result_of(), None, "holds no direction"),
        (result_of("joy", "ire"), None, "'joy' and 'ire'. Name one"),
        (result_of("joy"), "jot", "Did you mean 'joy'"),
        ([result_of("joy")], None, r"one result of ht\.run"),
    ],
)
def test_results_without_that_direction(result, node, message):
    with pytest.raises(ht.InputError, match=message):
        ht.Direction.from_result(result, node)
