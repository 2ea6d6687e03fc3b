"""Rows, templates and generators."""

import pytest

from hypotest import tasks
from hypotest.core.errors import InputError
from hypotest.tasks import Task

ROW = {"clean": "a b", "corrupt": "a c", "answer": "d", "foil": "e"}
NAMES = ["Al", "Bo", "Cy", "Di"]


def word_at(row, position):
    """The word that ends at a template's position."""
    return row["clean"][: row[f"@{position}"].index + 1].split()[-1]


def greetings(template="{A} met {B}. {A} greeted", **changes):
    options = {"corrupt": {"B": NAMES}, "answer": "{B}", "foil": "{A}", **changes}
    return Task.from_templates(template, {"A": NAMES, "B": NAMES}, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corrupt": "a b "}, "clean and corrupt are the same"),
        ({"corrupt:x": "a b"}, "clean and corrupt:x are the same"),
        ({"clean": " "}, "clean must be a prompt"),
        ({"foil": " d"}, "'d' is both the answer and the foil"),
        ({"answer": ["x", "e"]}, "'e' is both"),
        ({"answer": []}, "answer must be a text"),
        ({"answer": True}, "answer must be a text"),
        ({"@S2": []}, "@S2 must be a token index"),
        ({"@S2": 1.5}, "@S2 must be a token index"),
        ({"@S2": True}, "@S2 must be a token index"),
        ({"@end": 1}, "the position END always exists"),
        ({"@S1+1": 1}, ".* is not a position's name"),
    ],
)
def test_a_bad_row_is_named(change, message):
    with pytest.raises(InputError, match=f"prompts, row 2: {message}"):
        Task([ROW, {**ROW, **change}])


def test_a_path_in_place_of_rows_points_to_from_file():
    with pytest.raises(InputError, match="from_file"):
        Task("pairs.csv")


def test_rows_are_copied_into_their_normal_form():
    given = {**ROW, "answer": (1732, "x"), "@A": "1.0", "@B": "2E+00"}
    assert Task([given]).rows == [{**ROW, "answer": ["1732", "x"], "@A": 1, "@B": 2}]
    assert given["@A"] == "1.0"


def test_only_columns_of_every_row_are_offered():
    shared = {**ROW, "@A": 0, "corrupt:x": "a x", "corruption_kind": "name"}
    task = Task([{**shared, "@B": 1, "corrupt:y": "a y", "rare": 1}, shared])
    assert (task.positions, task.corruptions) == (["A"], ["x"])
    assert "corruption_kind" in task.variables
    assert not {"rare", "corrupt", "corrupt:x"} & set(task.variables)


def test_selected_rows_keep_their_places():
    task = Task([{**ROW, "n": n} for n in range(3)], places=["x", "y", "z"]).select([2, 0])
    assert [(row["n"], task.place(index)) for index, row in enumerate(task)] == [(2, "z"), (0, "x")]


def test_slots_become_positions_and_variables():
    for row in greetings():
        assert row["clean"] == "{A} met {B}. {A} greeted".format(**row)
        assert (word_at(row, "B"), row["answer"], row["foil"]) == (row["B"], row["B"], row["A"])
        assert row["@A"].index == 1  # the first use
        assert row["corrupt"].split()[2].rstrip(".") not in (row["A"], row["B"])


def test_a_list_of_dicts_draws_slots_together():
    capitals = {"France": "Paris", "Peru": "Lima", "Mali": "Bamako"}
    facts = {"fact": [{"country": country, "city": city} for country, city in capitals.items()]}
    task = Task.from_templates("The capital of {country} is", facts, corrupt=facts, answer="{city}")
    assert len(task) == 6
    assert all(row["answer"] == capitals[row["clean"].split()[3]] for row in task)


def test_a_generator_stops_at_its_last_distinct_row():
    assert len(greetings().take(1000)) == 4 * 3 * 2
    with pytest.raises(InputError, match="asked for 25 rows, but only 24"):
        greetings(n=25)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "{A} met {C}"}, "unknown slot in .*'C'"),
        ({"template": "{A} met {B"}, "lone brace"),
        ({"template": "{A} met {B:>9}"}, "formats the slot 'B'"),
        ({"template": []}, "no templates"),
        ({"corrupt": {"B": NAMES, "a": NAMES}}, "unknown slot in corrupt: 'a'. Did you mean 'A'"),
        ({"corrupt": {"B": []}}, "slot 'B' has too few values"),
    ],
)
def test_a_bad_template_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        greetings(**changes)


@pytest.mark.parametrize("generator", [tasks.ioi, tasks.induction, tasks.greater_than])
def test_generators_are_seeded_and_extend_their_own_rows(generator):
    task = generator()
    more = task.take(200)
    assert len({(row["clean"], row["corrupt"]) for row in more}) == 200
    assert more.rows[: len(task)] == task.rows
    assert generator(n=20).rows == task.rows[:20] != generator(n=20, seed=1).rows
    assert task.generated and not more.generated and not generator(n=20).generated


def test_ioi_corruptions_change_the_names_that_they_should():
    def names(prompt):
        return [word for word in prompt.split()[1:] if word[0].isupper()]

    for row in tasks.ioi(n=40):
        io, subject = row["answer"], row["foil"]
        assert [word_at(row, position) for position in ("IO", "S1", "S2")] == [io, subject, subject]
        assert len(set(names(row["corrupt"])) - {io, subject}) == 3
        assert names(row["corrupt:s2"]) == [*names(row["clean"])[:2], io]
        assert names(row["corrupt:swap"]) == [{io: subject, subject: io}[name] for name in names(row["clean"])]


def test_a_chosen_corruption_holds_for_rows_that_are_made_later():
    assert all(row["corrupt"] == row["corrupt:s2"] for row in tasks.ioi(corruption="s2").take(150))
    with pytest.raises(InputError, match="Did you mean 'swap'"):
        tasks.ioi(n=1, corruption="swop")


@pytest.mark.parametrize("length", [5, 10])
def test_induction_answers_with_the_word_that_followed_the_last_one(length):
    for row in tasks.induction(n=20, length=length):
        words = row["clean"].split()
        after = words.index(words[-1]) + 1
        assert words[length:] == words[:after]
        assert (word_at(row, "A"), word_at(row, "B"), row["answer"]) == (words[-1], words[after], words[after])
        assert row["corrupt"].split() == [*words[:after], row["foil"], *words[after + 1 :]]


def test_greater_than_splits_the_years_at_the_start_year():
    task = tasks.greater_than(n=20)
    assert task.join == ""
    for row in task:
        year = word_at(row, "YY")
        assert (row["foil"][-1], len(row["foil"]) + len(row["answer"])) == (year[2:], 100)
        assert min(row["answer"]) > year[2:]
        assert row["corrupt"] == row["clean"].replace(year, year[:2] + "01")
