"""Prompt files give the rows that were written, or an error that names the cause and the place."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest

from hypotest.core.errors import InputError
from hypotest.data import files
from hypotest.tasks import Task

ROWS = [
    {"clean": "Anna met Tom, and Tom told", "corrupt": "Zoë met Sam, and Ben told", "answer": "Anna", "foil": "Tom"},
    {"clean": " the War began in", "corrupt": " the Fair began in", "answer": "1732", "foil": "NA"},
]
HEADER = "clean,corrupt,answer,foil\n"


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def lines(rows=ROWS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content, **options):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Task.from_file(name, **options)

    return read


FORMS = {
    "plain.csv": table(),
    "plain.tsv": table(delimiter="\t"),
    "tabs.txt": table(delimiter="\t"),
    "semicolons.csv": table(delimiter=";"),
    "bom.csv": "\ufeff" + table(),
    "crlf.csv": table(lineterminator="\r\n"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "headers.csv": table().replace(HEADER, "Clean , CORRUPT,Answer,foil \n"),
    "other-names.csv": table().replace(HEADER, "clean,corrupted,answers,wrong_answers\n"),
    "title.csv": 'My "clean" prompts; v2,,,\n\n' + table(),
    "excel-hint.csv": "sep=;\n" + table(delimiter=";"),
    "empty-rows.csv": table().replace("\n", "\n\n,,,\n"),
    "trailing-delimiter.csv": table().replace("\n", ",\n"),
    "pandas-index.csv": table([{"": index, **row} for index, row in enumerate(ROWS)]),
    "joined.csv": table(ROWS[:1]) + table(ROWS[1:]),
    "plain.jsonl": lines(),
    "windows.JSONL": "\ufeff" + lines().replace("\n", "\r\n\r\n"),
    "keys.jsonl": lines().replace('"clean"', '"Clean "'),
    "lines.json": lines(),
    "list.json": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(read, name):
    assert read(name, FORMS[name]).rows == ROWS


@pytest.mark.parametrize("seed", range(10))
def test_any_text_survives_every_format(read, seed):
    rng = random.Random(seed)
    pieces = [*",;\t\n\"' |\\%_é字\u2028", "<script>", "[bold]", "=1+1", "NA", "007", "clean"]

    def text(mark):
        return "".join(rng.choices(pieces, k=4)) + mark + "".join(rng.choices(pieces, k=4))

    rows = [{"clean": text("A"), "corrupt": text("B"), "answer": "x" + text("C"), "@S2": index} for index in range(20)]
    for name, content in {
        "a.csv": table(rows),
        "b.csv": table(rows, delimiter=";").replace("\n", "\r\n"),
        "c.tsv": table(rows, delimiter="\t"),
        "d.jsonl": lines(rows),
        "e.json": json.dumps(rows),
    }.items():
        assert read(name, content).rows == rows, name


def test_names_of_positions_corruptions_and_variables_keep_their_case(read):
    task = read("a.csv", "CLEAN,Corrupt,answer, @S2 ,CORRUPT: Flip,IO\na b,a c,d,1.0,a e,Anna\n")
    assert task.rows == [
        {"clean": "a b", "corrupt": "a c", "answer": "d", "@S2": 1, "corrupt:Flip": "a e", "IO": "Anna"}
    ]


def test_spaces_after_commas_are_layout_only_if_the_header_has_them(read):
    assert read("a.csv", 'clean, corrupt, answer\n" a, b", a c, d\n').rows == [
        {"clean": " a, b", "corrupt": "a c", "answer": "d"}
    ]
    assert read("a.csv", "clean,corrupt,answer\n a b, a c, d\n").rows[0]["corrupt"] == " a c"


def test_an_empty_optional_cell_is_absent(read):
    expected = [{"clean": "a", "corrupt": "b", "answer": "c"}]
    assert read("a.csv", "clean,corrupt,answer,foil,@S2,corrupt:x\na,b,c,, ,\n").rows == expected
    assert read("a.json", json.dumps([{**expected[0], "foil": [], "@S2": float("nan"), "x": None}])).rows == expected


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ('["San Diego", "07"]', ["San Diego", "07"]),
        ("[' a', ' b']", [" a", " b"]),
        ("[33, 34]", ["33", "34"]),
        ("[bold]", "[bold]"),
        ("[33]", ["33"]),
        ("[ 9 10]", ["9", "10"]),
        ("[07, 08]", ["07", "08"]),
        ("['Anna' 'Ann']", ["Anna", "Ann"]),
        ("['Anna'\n 'Ann']", ["Anna", "Ann"]),
        ("('Anna',)", ["Anna"]),
        ("(33, 34)", ["33", "34"]),
        ("{'Anna', 'Ann'}", ["Anna", "Ann"]),
        ("[np.str_('Anna'), np.int64(33)]", ["Anna", "33"]),
        ("array(['Anna', 'Ann'], dtype='<U4')", ["Anna", "Ann"]),
        ("tensor([33, 34])", ["33", "34"]),
        ("<StringArray>\n['Anna', 'Ann']\nLength: 2, dtype: str", ["Anna", "Ann"]),
        ('["\\ud83d\\ude00", "a\\/b"]', ["\U0001f600", "a/b"]),
        ("['...' 'x']", ["...", "x"]),
        ('["[1]"]', ["[1]"]),
        ("(A)", "(A)"),
        ("(1)", "(1)"),
        ("[...]", "[...]"),
        ('f("a")', 'f("a")'),
        ("a, b", "a, b"),
        ("007", "007"),
    ],
)
def test_a_cell_is_a_list_of_answers_only_if_it_is_written_as_one(read, cell, answer):
    assert read("a.csv", table([{**ROWS[0], "answer": cell}])).rows[0]["answer"] == answer


@pytest.mark.parametrize("container", [list, tuple, np.array, lambda items: list(np.array(items))])
@pytest.mark.parametrize(
    "answers",
    [["Anna"], ["Anna", "Ann"], [33], list(range(5, 100)), [" it's", 'a "b" c', "'\"", "x, y", "\n", "\\", "é] ["] * 9],
    ids=["one", "two", "number", "wrapped", "awkward"],
)
def test_lists_survive_the_way_that_python_and_numpy_print_them(read, container, answers):
    task = read("a.csv", table([{**ROWS[0], "answer": container(answers)}]))
    assert task.rows[0]["answer"] == list(map(str, answers))


def test_lists_survive_pandas_and_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = [
        {**row, "answer": ["Anna", " Ann"], "foil": list(range(count))}
        for row, count in zip(ROWS, (1, 60), strict=True)
    ]
    dataset = datasets.Dataset.from_list(rows)
    dataset.to_csv(tmp_path / "a.csv")
    dataset.to_json(tmp_path / "b.jsonl")
    dataset.to_pandas().to_csv(tmp_path / "c.tsv", sep="\t")
    expected = [{**row, "foil": list(map(str, row["foil"]))} for row in rows]
    for name in ("a.csv", "b.jsonl", "c.tsv"):
        assert Task.from_file(tmp_path / name).rows == expected, name
    assert Task(dataset.to_pandas().to_dict("records")).rows == expected


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (np.arange(2000), "cut short"),
        (np.array(["a"] * 2000), "cut short"),
        ("['a', 'b', ...]", "cut short"),
        ("['Anna', 'A...", "like a list"),
        ("[Anna, Ann]", "like a list"),
        ("[\u201cAnna\u201d]", "like a list"),
        ("['a' 'b', 'c']", "like a list"),
        ("['a''b']", "like a list"),
        ("['a' None]", "like a list"),
        ('c("a", "b")', "like a list"),
        (np.array([33.0, 34.0]), "like a list"),
        (np.array([[33], [34]]), "like a list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_list_that_cannot_be_read_whole_is_refused(read, cell, message):
    with pytest.raises(InputError, match=f"line 2: foil: .*{message}"):
        read("a.csv", table([{**ROWS[0], "foil": cell}]))


def test_the_padding_of_an_aligned_table_is_no_part_of_its_cells(read):
    text = "| clean  | corrupt | answer |\n|:-------|---------|--------|\n| a b    | a c     | d      |\n"
    assert read("a.md", text).rows == [{"clean": "a b", "corrupt": "a c", "answer": "d"}]


def test_auto_circuit_answers_are_taken_as_typed(read):
    prompt = {"clean": "from 1732 to 17", "corrupt": "from 1701 to 17", "answers": ["45"]}
    assert read("a.json", json.dumps({"prompts": [prompt]})).join == ""
    assert read("a.json", json.dumps([prompt])).join == " "


def test_auto_circuit_positions_keep_their_indices(read):
    prompt = {"clean": "Then, Al and Bo left. Bo told", "corrupt": "Then, Cy and Di left. Ed told"}
    document = {
        "word_idxs": {"IO": 2, "IO-1": 1, "S1": "4", "S1+1": 5.0, ",_A": 1, "end": 8},
        "prompts": [{**prompt, "answers": [" Al"], "wrong_answers": [" Bo"]}],
    }
    task = read("a.json", json.dumps(document))
    positions = {"@IO": 2, "@S1": 4, "@__A": 1, "auto-circuit:end": 8}
    assert task.rows == [{**prompt, "answer": [" Al"], "foil": [" Bo"], **positions}]
    assert task.place(0) == "a.json, prompt 1"


def test_options_reach_the_task(read):
    task = read("a.csv", table(), bos=False, join="", metric="log_probability")
    assert (task.bos, task.join, task.metric, task.name) == (False, "", "log_probability", "a.csv")


def test_places_count_titles_empty_rows_and_lines_inside_cells(read):
    task = read("a.csv", "Title\n" + HEADER + '"a\nb",c,d,e\n\nf,g,h,i\n')
    assert [task.place(0), task.place(1)] == ["a.csv, line 3", "a.csv, line 6"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", HEADER, "a.csv: the task has no rows"),
        ("a.csv", "prompt,corrupt,answer\na,b,c\n", "no 'clean' column, only 'prompt', .*--column clean=prompt"),
        ("a.csv", "clean,foil,label\na,b,c\n", "line 2: .*there is no 'answer' column, only .*'label'"),
        ("a.csv", "clean,corrupt,answer,Answer\n", "line 1: two columns both mean 'answer'"),
        ("a.csv", HEADER + "a, b,c,d,e\n", "line 2: the row has 5 cells, and the header has 4"),
        ("a.csv", HEADER + 'a,b,c,d\n"e,f,g,h\ni,j,k,l\n', "line 3: the row cannot be read"),
        ("a.tsv", 'clean\tcorrupt\tanswer\n"Hi," he said\tb\tc\n', "line 2: .*double quote"),
        ("a.csv", HEADER + "a,b,c,d\ncorrupt,clean,answer,foil\n", "line 3: this is a second header"),
        ("a.csv", HEADER + "a,b,,d\n", "line 2: answer must be a text"),
        ("a.csv", HEADER + "a,a ,c,d\n", "line 2: clean and corrupt are the same"),
        ("a.csv", HEADER + "a,b,['c,d\n", "line 2: answer: .* is like a list"),
        ("a.csv", HEADER + "['a' 'b'],b,c,d\n", "line 2: clean: .* not one of token ids or of chat messages"),
        ("a.csv", HEADER + "a,tensor([5]),c,d\n", "line 2: clean and corrupt must be of one form"),
        ("a.csv", HEADER + "[{'content': 'a'}],b,c,d\n", "line 2: a chat message in clean has just two texts"),
        ("a.jsonl", lines([{**ROWS[0], "answer": "['a' 'b']"}]), "line 1: .*list that has been through a CSV"),
        ("a.json", json.dumps({"prompts": [{**ROWS[0], "answer": [5, "a"]}]}), "prompt 1: answer_id must be"),
        ("a.json", '{"word_idxs": {"starts": 1, "A": 0}, "prompts": []}', "count BOS, and put A on it"),
        ("a.csv", "clean,corrupt,answer,@S2\na,b,c,1.5\n", "line 2: @S2 must be a token index"),
        ("a.csv", table().encode("cp1252"), "a.csv, line 2: this is not UTF-8 text. Save the file as UTF-8"),
        ("a.csv", table().encode("utf-16"), "not UTF-8"),
        ("a.jsonl", lines() + "\n" + '{"clean": "a",}', "a.jsonl: the JSON that starts on line 4 is not valid"),
        ("a.jsonl", lines() + '\n{"clean": "a"}', "a.jsonl, line 4: there is no 'corrupt' column"),
        ("a.jsonl", '{"clean": "a", "clean": "b"}', "'clean' is there twice"),
        ("a.json", "[" * 100_000, "not valid"),
        ("a.json", '["a prompt"]', "a.json, row 1: a row is an object"),
        ("a.json", '{"clean": {"0": "a"}}', 'orient="records"'),
        ("a.json", '{"prompts": [{"clean": [5, -7]}]}', "prompt 1: clean must be a prompt"),
        ("a.json", '{"word_idxs": {"S1": 4, "S1+1": 9}, "prompts": []}', r"word_idxs: S1\+1 is 9, but .* S1 at 4"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_cause_and_the_place(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_missing_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*a\.csv: No such file"):
        Task.from_file(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(files.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(InputError, match="the limit for such a file is 50 MB"):
        Task.from_file(tmp_path / "a.csv")
