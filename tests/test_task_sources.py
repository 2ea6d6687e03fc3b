"""Frames, datasets, Parquet and xlsx give the same rows as dicts, under any column names and in any form of prompt."""

import datetime
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hypotest.core.errors import InputError
from hypotest.data import binary_rows
from hypotest.data.exploration import text_key
from hypotest.data.prompts import Chat, TokenIds
from hypotest.tasks import Task

pytestmark = pytest.mark.usefixtures("empty_folder")
WRITERS = {
    "a.csv": lambda frame, name: frame.to_csv(name),
    "a.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    "a.parquet": lambda frame, name: frame.to_parquet(name),
    "a.xlsx": lambda frame, name: frame.to_excel(name),
}


def asks(text):
    return [{"role": "system", "content": "Be {'brief'} {x}."}, {"role": "user", "content": text}]


def through(source, rows, **options):
    frame = pd.DataFrame(rows)
    if source in WRITERS:
        WRITERS[source](frame, source)
        return Task.from_file(source, **options)
    if source == "arrays":  # as pandas reads lists from Parquet
        frame.to_parquet("a.parquet")
        return Task(pd.read_parquet("a.parquet"), **options)
    if source == "printed arrays":
        frame.to_parquet("a.parquet")
        pd.read_parquet("a.parquet").to_csv("a.csv")
        return Task.from_file("a.csv", **options)
    if source == "dataset":
        return Task(pytest.importorskip("datasets").Dataset.from_pandas(frame), **options)
    return Task(frame if source == "frame" else rows, **options)


every_source = pytest.mark.parametrize("source", [*WRITERS, "frame", "arrays", "printed arrays", "dataset", "dicts"])


@every_source
def test_named_columns_and_missing_cells(source):
    rows = [
        {"text": "a b", "corrupted": "a c", "words": ["d", " e"], "foil": "NA", "@A": 1},
        {"text": "=f g", "corrupted": "f h", "words": ["i"], "foil": None, "@A": None},
    ]
    rows[1]["text"] = "f g" if source == "a.xlsx" else rows[1]["text"]  # pandas would write a formula
    task = through(source, rows, columns={"clean": "text", "answer": "words"})
    assert [{column: row[column] for column in row.keys() - {"text", "words"}} for row in task] == [
        {"clean": "a b", "corrupt": "a c", "answer": ["d", " e"], "foil": "NA", "@A": 1},
        {"clean": rows[1]["text"], "corrupt": "f h", "answer": ["i"]},
    ]
    assert task.rows[0]["text"] == "a b"


@every_source
def test_chats(source):
    task = through(source, [{"clean": asks('It\'s "a",\nb'), "corrupt": asks("é"), "answer": 45}])
    (row,) = task
    assert (row["clean"].as_list(), row["corrupt"].as_list(), row["answer"]) == (asks('It\'s "a",\nb'), asks("é"), "45")
    assert Task(task.rows).rows == task.rows


@every_source
def test_token_ids(source):
    ids = list(range(5, 60))
    task = through(source, [{"clean": ids, "corrupt": [7], "answer_id": 45, "foil_id": [3, 4]}])
    answers = {"answer": TokenIds((45,)), "foil": [TokenIds((3,)), TokenIds((4,))]}
    assert task.rows == Task(task.rows).rows == [{"clean": TokenIds(tuple(ids)), "corrupt": TokenIds((7,)), **answers}]


def test_whole_numbers_that_a_missing_cell_made_floats_stay_whole():
    frame = pd.DataFrame({"clean": ["a", "b", None], "answer": [1, 2, np.nan], "foil": [45, pd.NA, np.nan]})
    assert Task(frame).rows == [{"clean": "a", "answer": "1", "foil": "45"}, {"clean": "b", "answer": "2"}]
    with pytest.raises(InputError, match=r"row 2: answer must be a text or a list of texts, not None"):
        Task(frame.assign(answer=["x", np.nan, np.nan]))


@pytest.mark.parametrize(
    ("cell", "answer"),
    [("7.0", TokenIds((7,))), ("[[1, 2]]", [TokenIds((1, 2))]), (np.array([1, 2]), [TokenIds((1,)), TokenIds((2,))])],
)
def test_forms_of_answer_ids(cell, answer):
    assert Task([{"clean": "a", "answer_id": cell}]).rows[0]["answer"] == answer


@pytest.mark.parametrize("cell", [-1, 1.5, True, "Anna", "", [], [[]], None, "1e400"])
def test_what_is_no_token_id_is_refused(cell):
    with pytest.raises(InputError, match="row 1: answer_id must be a token id"):
        Task([{"clean": "a", "answer_id": cell}])


def test_a_text_answer_comes_before_ids_unless_they_are_chosen():
    row = {"clean": "a", "answer": "b", "answer_id": 7}
    assert Task([row]).rows == [row]
    assert Task([row], columns={"answer_id": "answer_id"}).rows == [{"clean": "a", "answer": TokenIds((7,))}]


def test_auto_circuit_ids_are_ids():
    Path("a.json").write_text(json.dumps({"prompts": [{"clean": [1, 2], "corrupt": [1, 3], "answers": [4]}]}))
    assert Task.from_file("a.json").rows[0]["answer"] == [TokenIds((4,))]


def test_columns_can_be_exchanged_used_twice_or_left_out():
    rows = [{"clean": "a", "corrupt": "b", "answer": "c", "who": "d"}]
    swapped = Task(rows, columns={"clean": "corrupt", "corrupt": "clean", "answer": "who", "cluster": "who"})
    assert swapped.rows == [{"clean": "b", "corrupt": "a", "answer": "d", "cluster": "d", "who": "d"}]
    bare = Task(rows, columns={"corrupt": None, "answer": None})
    assert (bare.has_corrupt, bare.has_answer, bare.metric) == (False, False, "negative_kl")
    assert Task([{"clean": "a", "anwser": "b"}]).metric is None


@every_source
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "no 'clean' column, only 'id', 'the text'. .* --column 'clean=the text'"),
        ({"clean": "the txt"}, "column to read as clean: 'the txt'. Did you mean 'the text'. .* id, the text"),
        ({"claen": "the text"}, "unknown column of a task 'claen'. Did you mean 'clean'"),
    ],
)
def test_a_missing_column_is_named_with_those_that_there_are(source, columns, message):
    with pytest.raises(InputError, match=message):
        through(source, [{"id": "x", "the text": "a b c"}], columns=columns)


def test_bad_rows_of_every_kind_are_counted_together():
    Path("a.csv").write_text("clean,corrupt,answer\na,b,c\na,a,c\na,b,c,d\na,b,['c\nd,e,f\n")
    with pytest.raises(InputError, match=r"line 3: clean and corrupt are the same.*\n2 more rows are bad: 3 of 5"):
        Task.from_file("a.csv")
    with pytest.raises(InputError, match=r"row 1: there is no 'corrupt' .*row 2 has one.*\n1 more row is bad"):
        Task([{"clean": "a"}, {"clean": "b", "corrupt": "c"}, {"clean": "d"}])


def test_the_hash_of_each_form_of_prompt_is_fixed():
    prompts = "a  b", TokenIds((1, 2)), Chat((("user", "a"), ("assistant", "b")))
    assert list(map(text_key, prompts)) == [
        "c8687a08aa5d6ed2",
        *map(text_key, ["token ids [1, 2]", "user: a assistant: b"]),
    ]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_workbooks_table_is_found_below_titles_and_after_other_sheets():
    rows = [["My prompts"], [], ["Clean", "answer", None], ["a", 1732], [], ["b", "c"]]
    task = Task.from_file(workbook(notes=[["by", "me"]], data=rows))
    assert task.rows == [{"clean": "a", "answer": "1732"}, {"clean": "b", "answer": "c"}]
    assert task.place(1) == "a.xlsx, sheet 'data', row 6"


@pytest.mark.parametrize("cell", [datetime.date(2020, 1, 2), True, 0.5, "=1+1"])
def test_an_answer_that_a_spreadsheet_has_converted_is_refused(cell):
    with pytest.raises(InputError, match="row 2: answer must be a text"):
        Task.from_file(workbook(data=[["clean", "answer"], ["a", cell]]))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
@pytest.mark.parametrize(("limit", "value"), [("UNPACKED_MEGABYTES", 0.1), ("MOST_CELLS", 100)])
def test_a_file_that_unpacks_past_a_limit_is_refused(monkeypatch, name, limit, value):
    monkeypatch.setattr(binary_rows, limit, value)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        through(
            name, [{"clean": "a" * 1000 + str(index % 2 if name == "a.parquet" else index)} for index in range(200)]
        )


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_damaged_or_missing_file_is_named(name):
    with pytest.raises(InputError, match=f"cannot read {name}: No such file"):
        Task.from_file(name)
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("other", "text")
    with pytest.raises(InputError, match=f"{name} cannot be read as"):
        Task.from_file(name)


def pair(good, bad, **more):
    return {"sentence_good": good, "sentence_bad": bad, **more}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (pair("The cats eat fish.", "The cats eats fish."), ["The cats", None, " eat", " eats"]),
        (pair("She hurt herself.", "She hurt himself."), ["She hurt", None, " herself", " himself"]),
        (pair("He hasn't left.", "He haven't left."), ["He", None, " hasn't", " haven't"]),
        (pair("Al can yawn.", "Al can yawn at."), ["Al can yawn", None, ".", " at."]),
        (pair("Al saw it go.", "Al saw that it go."), ["Al saw", None, " it", " that it"]),
        (pair("Only Al ever left.", "Even Al ever left."), ["Only", "Even", " Al ever left.", None]),
        (
            pair("I know who you saw.", "I know that you saw.", simple_LM_method=True),
            ["I know", None, " who you saw.", " that you saw."],
        ),
        (
            pair(
                "Al has it.",
                "Al have it.",
                one_prefix_prefix="Al",
                one_prefix_word_good="has",
                one_prefix_word_bad="have",
            ),
            ["Al", None, "has", "have"],
        ),
        (
            pair("We go.", "He go.", two_prefix_prefix_good="We", two_prefix_prefix_bad="He", two_prefix_word="go"),
            ["We", "He", "go", None],
        ),
    ],
)
def test_two_sentences_make_a_row(given, expected):
    task = Task([given])
    assert [task.rows[0].get(column) for column in ("clean", "corrupt", "answer", "foil")] == expected
    assert task.metric == ("log_probability" if task.has_corrupt else None)


def test_one_sentence_twice_is_left_out_and_counted():
    task = Task([{"ok": "a b", "odd": "a b"}, {"ok": "a b", "odd": "a c"}], columns=pair("ok", "odd"))
    assert (len(task), task.without_contrast, task.place(0)) == (1, 1, "prompts, row 2")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([pair("a b", "c d")], "neither their start nor their end"),
        ([pair("a b", "a b c")], "differ in no word"),
        ([{"sentence_good": "a b"}], "sentence_bad must be a sentence"),
        ([pair("a b", "a c", answer="b")], "cannot have 'answer'"),
        ([pair("a b", "a c"), pair("a b", "c b")], "only if their first words differ"),
    ],
)
def test_sentences_that_make_no_row_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        Task(rows)
