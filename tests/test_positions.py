"""How positions are written, on sites and in columns, and which tokens they mean."""

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

import hypotest as ht
import tiny
from hypotest.core.sites import crosses_positions, parse_sites
from plain import Plain

GPT2 = "openai-community/gpt2"
ROW = {"clean": "w0 w1 w2 w3 w4 w5", "corrupt": "w0 w7 w8 w9 w3 w4 w5", "answer": "w6 w7 w8", "foil": "w9"}
NAMED = {**ROW, "@S": "w1 w2", "@V": 3}
CAPITALS = {
    **{"France": "Paris", "Saudi Arabia": "Riyadh", "Japan": "Tokyo", "New Zealand": "Wellington"},
    **{"Italy": "Rome", "the Czech Republic": "Prague", "South Korea": "Seoul", "Norway": "Oslo"},
}


def words(lab, position, on="clean", row=0):
    """The position's tokens in the prompt, and a + for each token of an answer."""
    tokens = lab.tokens(row, on)
    return " ".join(tokens[i].strip() if i < len(tokens) else "+" for i in np.flatnonzero(lab.mask(position, on)[row]))


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        (-1, "END"),
        ("-2", "END-1"),
        ("S2, S1,S2", "S1,S2"),
        (["S2", -1], "END,S2"),
        ("S1 + 1 : end", "S1+1:END"),
        ("end:", "END:"),
        ("diff.last+1", "DIFF.last+1"),
    ],
)
def test_a_position_has_one_spelling(given, spelt):
    site = ht.Site("mlp").placed(given)
    assert site.at == spelt and ht.Site.parse(str(site)) == site


@pytest.mark.parametrize("text", [":", ":S1", "S1,", "S1:S2:S3", "S1.middle", "3.last", "S1+1.last", "--1"])
def test_other_text_is_not_a_position(text):
    with pytest.raises(ht.InputError, match="is not a position"):
        ht.Site.parse(f"m0@{text}")


@pytest.mark.parametrize(
    ("position", "clean", "corrupt"),
    [
        ("S", "w1 w2", "w7 w8 w9"),
        ("S.first", "w1", "w7"),
        ("S.last", "w2", "w9"),
        ("S.last+1", "w3", "w3"),
        ("DIFF", "w1 w2", "w7 w8 w9"),
        ("V", "w3", "w3"),
        (1, "w1", "w8"),
        (-2, "w4", "w4"),
        ("V,BOS", "<s> w3", "<s> w3"),
        ("S:V", "w1 w2 w3", "w7 w8 w9 w3"),
        ("1:2", "w1 w2", "w7 w8 w9"),
        ("END:", "w5 + +", "w5 + +"),
    ],
)
def test_a_position_means_its_tokens_in_each_prompt(position, clean, corrupt):
    lab = tiny.lab(rows=[NAMED])
    assert (words(lab, position), words(lab, position, "corrupt")) == (clean, corrupt)


@pytest.mark.parametrize(
    ("value", "clean", "corrupt"),
    [
        (-2, "w4", "w4"),
        ("-2.0", "w4", "w4"),
        ([0, -1], "w0 w5", "w0 w5"),
        (np.array([1, 2]), "w1 w2", "w7 w8 w9"),
        ("[0 3]", "w0 w3", "w0 w3"),
        ('["w2", 4]', "w2 w4", "w9 w4"),
        (" w4 w5", "w4 w5", "w4 w5"),
        ({"clean": "w1", "corrupt": "w7"}, "w1", "w7"),
        ('{"clean": 1, "corrupt": [1, 2]}', "w1", "w7 w8"),
    ],
)
def test_a_column_holds_indices_or_pieces(value, clean, corrupt):
    lab = tiny.lab(rows=[{**ROW, "@X": value}])
    assert (words(lab, "X"), words(lab, "X", "corrupt")) == (clean, corrupt)


def test_cells_of_a_file_are_read_the_same_way(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f'clean,corrupt,answer,foil,@A,@B,@C\n{",".join(ROW.values())},w1 w2,-1,"[0, 3]"\n')
    lab = tiny.lab(rows=ht.Task.from_file(path).rows)
    assert [words(lab, name) for name in "ABC"] == ["w1 w2", "w5", "w0 w3"]


def test_a_piece_prefers_whole_words_and_does_not_take_in_what_is_inserted_after_it():
    lab = tiny.lab(rows=[{**ROW, "clean": "w12 w1 w3", "corrupt": "w12 w1 w8 w9 w3", "@X": "w1"}])
    assert lab.positions("X").tolist() == lab.positions("X", "corrupt").tolist() == [2]


def test_a_reading_has_one_form_on_every_prompt():
    lab = tiny.lab(rows=[{**ROW, "@X": {"clean": "w2", "corrupt": "w8 w9"}}])
    assert [lab.read("m0@X", on).shape[1:] for on in ("clean", "corrupt")] == [(9, tiny.WIDTH), (10, tiny.WIDTH)]
    assert lab.read("m0@X.last", "corrupt").shape == (1, tiny.WIDTH)


def test_places_follow_a_chosen_corruption():
    places = {"clean": "w1", "corrupt": "w7", "corrupt:x": "w20"}
    row = {**ROW, "corrupt:x": "w0 w10 w20 w11 w12 w3 w4 w5", "corrupt:y": "w0 w3 w13 w14 w3 w4 w5", "@X": places}
    labs = [tiny.lab(rows=ht.Task([row]).with_corruption(name).rows) for name in "xy"]
    assert [words(lab, "X", "corrupt") for lab in labs] == ["w20", "w3 w13"]


@pytest.mark.parametrize(
    ("change", "position", "message"),
    [
        ({"@X": "w8"}, "X", "@X is 'w8', which is neither a token index nor a piece of"),
        ({"@X": "w"}, "X", "@X is 'w', which occurs 6 times"),
        ({"@X": -7}, "X", "@X is -7, but the prompt's tokens are 0 to 5"),
        ({"@X": "1732"}, "X", "@X is 1732, but"),
        ({"@X": {"corrupt": 1}}, "X", "@X has no place in the clean prompt"),
        ({"@X": {"clean": 1, "corupt": 1}}, "X", "unknown prompt in @X: 'corupt'"),
        ({"@X": {"clean": 1, "corrupt": "w1"}}, "X", "@X in corrupt is 'w1'"),
        ({"@X": {"clean": 1, "corrupt": 4}, "@Y": {"clean": 2, "corrupt": 3}}, "X", "@X comes before @Y in clean"),
        ({}, "V:S", "the range V:S has no tokens"),
        ({"corrupt": "w0 w5"}, "END-4", "the position END-4 is outside the corrupt prompt"),
        ({"corrupt": "w0 " * 40 + "w1"}, "END", "corrupt takes 44 tokens, and the model's context holds 40"),
    ],
)
def test_a_bad_position_is_named_with_its_row(change, position, message):
    with pytest.raises(ht.InputError, match=f"row 1: {message}"):
        lab = tiny.lab(rows=[{**NAMED, **change}])
        for on in ("clean", "corrupt"):
            lab.mask(position, on)


def test_an_unknown_name_inside_a_range_is_named():
    with pytest.raises(ht.InputError, match="unknown position 'VV'"):
        tiny.lab(rows=[NAMED]).mask("S:VV.last")


def test_a_path_crosses_positions_unless_its_ends_name_the_same_ones():
    assert not crosses_positions(parse_sites("resid1@A,B"), parse_sites(["resid2@B", "resid2@A"]))
    assert crosses_positions(parse_sites("resid1@A,B"), parse_sites("resid2@END"))


def test_a_templates_slots_match_by_name_in_every_corruption():
    task = ht.Task.from_templates(
        "w0 {A} w1 {B} w2",
        {"A": ["w3"], "B": ["w4 w5"]},
        corrupt={"A": ["w6 w7"], "B": ["w8 w9 w10"]},
        corruptions={"x": {"A": ["w11 w12 w13"]}},
        answer="w20",
        foil="w21",
    )
    lab, chosen = tiny.lab(rows=task.rows), tiny.lab(rows=task.with_corruption("x").rows)
    assert [words(lab, at, "corrupt") for at in ("A", "B", "B.first:B")] == ["w7", "w10", "w8 w9 w10"]
    assert (words(lab, "DIFF"), words(lab, "B.first")) == ("w3 w4 w5", "w4")
    assert words(lab, "A.first:A", "corrupt:x") == words(chosen, "A.first:A", "corrupt") == "w11 w12 w13"


@pytest.mark.slow
def test_gpt2_recalls_capitals_from_the_subjects_last_token_whatever_its_length():
    facts = {"fact": [{"country": country, "city": city} for country, city in CAPITALS.items()]}
    template = "The capital of Spain is Madrid. The capital of {country} is"
    task = ht.Task.from_templates(template, facts, corrupt=facts, answer="{city}", n=12)
    lab = ht.Lab(GPT2, task, metric="log_probability")
    assert len({len(lab.tokens(row)) - len(lab.tokens(row, "corrupt")) for row in range(12)}) >= 3
    for row in range(12):
        assert f"of {words(lab, 'country.first:country', 'corrupt', row)} is" in task.rows[row]["corrupt"]

    sites = ["resid6@country", "resid6@END", "resid12@country", "resid12@END:"]
    patched = lab.run_many([ht.Patch(site, "clean") for site in sites], on="corrupt")
    shares = (patched - lab.run(on="corrupt")).mean(1) / lab.gaps().mean()
    assert shares[0] > 0.7 and shares[1] < 0.2
    np.testing.assert_allclose(shares[2:], [0, 1], atol=1e-4)

    row = {"clean": "The capital of France is", "corrupt": "The capital of Saudi Arabia is"}
    pair = ht.Task([{**row, "answer": " Paris", "foil": " Riyadh"}])
    plain = Plain(AutoModelForCausalLM.from_pretrained(GPT2, attn_implementation="eager"), lab.model.tokenizer, pair)
    for on, source in (("clean", "corrupt"), ("corrupt", "clean")):
        runs = [
            [ht.Patch("m0@DIFF", source)],
            [ht.Patch("a9.h8", source)],
            [ht.PatchPath("m0", "a9", "v", source=source)],
        ]
        tiny.assert_runs(plain, [ht.Lab(GPT2, pair)], runs, on)
