"""Directions in GGUF and .pt files. The GGUF here is packed by hand, from the format's layout."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hypotest as ht
from hypotest.core.architecture import Architecture

pytestmark = pytest.mark.usefixtures("empty_folder")

MODEL = Architecture(layers=3, heads=1, width=2, head_width=2, context=8)
ROWS = [[0.5, 1.0], [2.0, -3.0], [4.0, 5.0], [6.0, 7.0]]
TYPES = {torch.float32: 0, torch.float16: 1, torch.float64: 28, torch.bfloat16: 30}


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def padded(content):
    return content + bytes(-len(content) % 32)


def packed(tensors, architecture="controlvector", dtype=torch.float32):
    head = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 3)
    head += text("general.architecture") + struct.pack("<I", 8) + text(architecture)
    head += text("controlvector.model_hint") + struct.pack("<I", 8) + text("llama")
    head += text("controlvector.layer_count") + struct.pack("<II", 4, len(tensors))
    data = b""
    for name, row in tensors.items():
        head += text(name) + struct.pack("<IQIQ", 1, len(row), TYPES[dtype], len(data))
        data += padded(torch.tensor(row, dtype=dtype).view(torch.uint8).numpy().tobytes())
    return padded(head) + data


WHOLE = packed({"direction.1": ROWS[0], "direction.10": ROWS[1]})


def from_gguf(content, **options):
    Path("v.gguf").write_bytes(content)
    return ht.Direction.load("v.gguf", **options)


def from_pt(data, **options):
    torch.save(data, "v.pt")
    return ht.Direction.load("v.pt", **options)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_control_vector_is_for_the_next_resid(dtype):
    direction = from_gguf(packed({"direction.10": ROWS[1], "direction.2": ROWS[0]}, dtype=dtype))
    assert (direction.sites, direction.given.tolist()) == (["resid3", "resid11"], ROWS[:2])
    assert (direction.model_type, direction.source) == ("llama", "the file v.gguf")


def test_a_saved_control_vector_byte_for_byte():
    ht.Direction(vector=np.asfortranarray(ROWS[:2]), layers=[2, 11], model_type="llama").save("v.gguf")
    assert Path("v.gguf").read_bytes() == WHOLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs", "not a GGUF file"),
        (packed({}, "llama")[:80], "architecture is 'llama'.*holds a model"),
        (packed({}), "holds no vectors"),
        (packed({"direction.x": ROWS[0]}), "one is 'direction.x'"),
        (packed({"direction.1": [1, 2], "direction.2": [1, 2, 3]}), r"different widths: \[2, 3\]"),
        (packed({"direction.1": [1, np.inf]}), "NaN or infinite"),
        (WHOLE.replace(b"model_hint\x08", b"model_hint\x09"), "damaged"),
    ],
    ids=range(7),
)
def test_bad_control_vectors(content, message):
    with pytest.raises(ht.InputError, match=f"v.gguf: .*{message}"):
        from_gguf(content)


def test_files_that_are_cut_short():
    for length in range(4, len(WHOLE) - 24):
        with pytest.raises(ht.InputError, match="cut short"):
            from_gguf(WHOLE[:length])
    torch.save(torch.ones(2), "v.pt")
    content = Path("v.pt").read_bytes()
    for length in (0, 100, len(content) - 30):
        Path("v.pt").write_bytes(content[:length])
        with pytest.raises(ht.InputError, match="cut short"):
            ht.Direction.load("v.pt")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ht.InputError, match=r"hypotest-circuits\[gguf\]"):
        from_gguf(WHOLE)
    with pytest.raises(ht.InputError, match=r"hypotest-circuits\[gguf\]"):
        ht.Direction(vector=[1, 2], layers=[2]).save("new.gguf")


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(2,), (1, 1, 2), (2, 1)])
def test_a_single_vector_goes_at_any_layer(dtype, shape):
    tensor = torch.tensor(ROWS, dtype=dtype, requires_grad=True)[1].reshape(shape)
    assert from_pt(tensor).at([1, 2], MODEL).tolist() == [ROWS[1], ROWS[1]]
    assert from_pt(tensor, first_layer=2).sites == ["resid2"]


def test_a_row_for_each_resid():
    assert from_pt(torch.tensor(ROWS)[:, None]).at([0, 2], MODEL).tolist() == [ROWS[0], ROWS[2]]


@pytest.mark.parametrize("layers", [[2], [0, 1, 2]])
def test_a_row_for_each_block_is_ambiguous(layers):
    with pytest.raises(ht.InputError, match=r"the file v\.pt .*first_layer=0"):
        from_pt(torch.tensor(ROWS[:3])).at(layers, MODEL)


def test_first_layer():
    found = [from_pt(torch.tensor(ROWS[:3]), first_layer=first).at([2], MODEL).tolist() for first in (0, 1)]
    assert found == [[ROWS[2]], [ROWS[1]]]
    with pytest.raises(ht.InputError, match="names its own layers"):
        from_gguf(WHOLE, first_layer=1)
    with pytest.raises(ht.InputError, match="first_layer is a whole number"):
        from_pt(torch.ones(2), first_layer=-1)


def test_a_dict_holds_block_outputs():
    direction = from_pt({2: torch.tensor([ROWS[1]]), 0: torch.tensor(ROWS[0])})
    assert (direction.layers, direction.given.tolist()) == ((1, 3), ROWS[:2])
    with pytest.raises(ht.InputError, match=r"the file v\.pt has no vector for resid2\. It has resid1 and resid3"):
        direction.at([2], MODEL)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Touches(), "never unpickles"),
        (torch.ones(2, 3, 4), r"shape \[2, 3, 4\]"),
        (torch.ones(0), r"shape \[0\]"),
        (torch.arange(3), "torch.int64, not a tensor of floats"),
        ("hello", "of type str"),
        ({"weight": torch.ones(2)}, "one is 'weight'"),
        ({-1: torch.ones(2)}, "block -1 is counted from the model's end"),
        ({1: torch.ones(2, 2)}, r"block 1 has shape \[2, 2\]"),
        ({1: None}, "block 1 is of type NoneType"),
    ],
)
def test_bad_pt_files(data, message):
    with pytest.raises(ht.InputError, match=f"v.pt: .*{message}"):
        from_pt(data)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("name", "message"), [("v.pt", "No such"), ("v.gguf", "No such"), ("v.npy", ".gguf or .pt")])
def test_bad_names(name, message):
    with pytest.raises(ht.InputError, match=f"{name}: .*{message}"):
        ht.Direction.load(name)


def test_what_a_pt_file_holds():
    def saved(rows, layers):
        ht.Direction(vector=rows, layers=layers).save("v.pt")
        return torch.load("v.pt", weights_only=True)

    assert saved(ROWS[:1], [7]).tolist() == ROWS[0]
    assert {block: row.tolist() for block, row in saved(ROWS[:2], [1, 7]).items()} == {0: ROWS[0], 6: ROWS[1]}
    assert saved(ROWS, None).tolist() == saved(ROWS, range(4)).tolist() == ROWS


@pytest.mark.parametrize("name", ["~/new/v.GGUF", "~/v.PT"])
def test_round_trip(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    vector = np.random.default_rng(0).standard_normal((3, 37), np.float32)
    ht.Direction(vector=vector, layers=[1, 2, 12]).save(name)
    assert (tmp_path / "home" / name[2:]).is_file()
    back = ht.Direction.load(name)
    assert (back.given.tolist(), back.layers, back.model_type) == (vector.tolist(), (1, 2, 12), None)
    assert back.source == f"the file {Path(name).name}"


@pytest.mark.parametrize("name", ["v.gguf", "v.pt"])
def test_only_our_own_files_are_replaced(name):
    first, second = (ht.Direction(vector=row, layers=[2]) for row in ROWS[:2])
    Path(name).write_text("mine")
    with pytest.raises(ht.InputError, match="force=True"):
        first.save(name)
    assert Path(name).read_text() == "mine"
    first.save(name, force=True)
    second.save(name)
    assert ht.Direction.load(name).at([2], MODEL).tolist() == [ROWS[1]]


@pytest.mark.parametrize(
    ("fields", "name", "message"),
    [
        ({}, "v.pt", "from_result"),
        ({"vector": [1, 2]}, "v.gguf", "names each vector's layer"),
        ({"vector": [1, 2]}, "v.json", ".gguf or .pt"),
        ({"vector": [1, np.nan]}, "v.pt", "NaN"),
        ({"vector": [1, 2], "layers": [0]}, "v.gguf", "resid0 is the output of no block"),
        ({"vector": ROWS[:2], "layers": [0, 2]}, "v.pt", "resid0 is the output of no block"),
    ],
)
def test_what_cannot_be_saved(fields, name, message):
    with pytest.raises(ht.InputError, match=message):
        ht.Direction(**fields).save(name)
    assert not Path(name).exists()
