"""Steering vectors in other tools' files. They number a block's output, and block N's output is resid N+1."""

import io
import pickle
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypotest.core.errors import InputError, check_count, located
from hypotest.core.input_files import reading
from hypotest.core.outputs import check_replaceable, write_output

ARCHITECTURE, NO_HINT = "controlvector", "unknown"
PT_MEGABYTES = 500
_ARCHITECTURE_FIELD = re.compile(rb"general\.architecture.{12}", re.DOTALL)  # then its type and length


class Vectors(NamedTuple):
    """`vector` is [width] or [rows, width]. `layers` has each row's resid index, if it is known."""

    vector: np.ndarray
    layers: tuple[int, ...] | None = None
    model_type: str | None = None


def read_vectors(path: Path, first_layer: int | None = None) -> Vectors:
    read = _read_gguf if _is_gguf(path) else _read_pt
    found = read(path)
    with located(str(path)):
        check_finite(found.vector)
        if first_layer is None:
            return found
        check_count("first_layer", first_layer)
        if found.layers is not None:
            raise InputError("it names its own layers, so leave out first_layer.")
    rows = np.atleast_2d(found.vector)
    return Vectors(rows, tuple(range(first_layer, first_layer + len(rows))))


def write_vectors(path: Path, vectors: Vectors, force: bool) -> None:
    encode = _gguf_bytes if _is_gguf(path) else _pt_bytes
    check_replaceable(path, force, "force=True")
    with located(f"cannot write {path}"):
        check_finite(vectors.vector)
        content = encode(vectors)
    write_output(path, content)


def check_finite(vector: np.ndarray) -> None:
    if bad := np.count_nonzero(~np.isfinite(vector)):
        raise InputError(f"the direction's vector is NaN or infinite at {bad:,} of its {vector.size:,} numbers.")


def _is_gguf(path: Path) -> bool:
    if path.suffix.lower() not in (".gguf", ".pt"):
        raise InputError(f"{path}: the name of a direction's file ends in .gguf or .pt.")
    return path.suffix.lower() == ".gguf"


def _squeezed(array: np.ndarray, name: str, most_axes: int) -> np.ndarray:
    squeezed = array.squeeze()
    if not array.size or not 1 <= squeezed.ndim <= most_axes:
        wanted = "[width]" if most_axes == 1 else "[width] or [layers, width]"
        raise InputError(f"{name} has shape {list(array.shape)}, not {wanted}. Pick out one direction, and save that.")
    return np.array(squeezed, np.float32)


def _from_blocks(blocks: Mapping[int, np.ndarray], model_type: str | None = None) -> Vectors:
    if not blocks:
        raise InputError("it holds no vectors.")
    if min(blocks) < 0:
        raise InputError(f"block {min(blocks)} is counted from the model's end. Number the blocks from 0 instead.")
    rows = [_squeezed(blocks[block], f"the vector of block {block}", 1) for block in sorted(blocks)]
    if len(widths := sorted({len(row) for row in rows})) > 1:
        raise InputError(f"its vectors have different widths: {widths}.")
    return Vectors(np.stack(rows), tuple(block + 1 for block in sorted(blocks)), model_type)


def _by_block(vector: np.ndarray, layers: tuple[int, ...]) -> dict[int, np.ndarray]:
    if layers[0] == 0:
        raise InputError("the format holds blocks' outputs, and resid0 is the output of no block. Leave it out.")
    return {layer - 1: row for layer, row in zip(layers, np.atleast_2d(vector), strict=True)}


def _read_pt(path: Path) -> Vectors:
    with reading(path, PT_MEGABYTES):
        content = path.read_bytes()
    with located(str(path)):
        data = _torch_data(content)
        if not isinstance(data, Mapping):
            return Vectors(_squeezed(_array(data, "its content"), "its tensor", 2))
        if others := [key for key in data if not re.fullmatch(r"-?\d+", str(key))]:
            raise InputError(f"the keys of its dict must be block numbers, and one is {others[0]!r:.60}.")
        return _from_blocks({int(key): _array(value, f"the entry for block {key}") for key, value in data.items()})


def _torch_data(content: bytes) -> Any:
    import torch

    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is not a torch file of tensors, and hypotest never unpickles other objects, since they can run code. "
            "Save a tensor with torch.save, or a SteeringVector's layer_activations."
        ) from error
    except Exception as error:  # torch raises whatever its parser meets in a damaged file.
        raise InputError(f"it is damaged or cut short, or torch.save did not write it ({error!r:.120}).") from error


def _array(value: Any, name: str) -> np.ndarray:
    import torch

    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        found = f"a tensor of {value.dtype}" if isinstance(value, torch.Tensor) else f"of type {type(value).__name__}"
        raise InputError(f"{name} is {found}, not a tensor of floats.")
    return value.detach().to_dense().float().numpy()


def _pt_bytes(vectors: Vectors) -> bytes:
    import torch

    rows, layers, buffer = np.atleast_2d(vectors.vector), vectors.layers, io.BytesIO()
    if len(rows) == 1:
        torch.save(torch.tensor(rows[0]), buffer)
    elif layers is None or layers == tuple(range(len(rows))):
        torch.save(torch.tensor(rows), buffer)
    else:
        torch.save({block: torch.tensor(row) for block, row in _by_block(rows, layers).items()}, buffer)
    return buffer.getvalue()


def _gguf() -> Any:
    try:
        import gguf
    except ImportError as error:
        raise InputError(
            "a .gguf file needs the package gguf, which is in the extra hypotest-circuits[gguf]. Run: pip install gguf"
        ) from error
    return gguf


def _read_gguf(path: Path) -> Vectors:
    try:
        with path.open("rb") as file:
            start = file.read(2**16)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    with located(str(path)):
        _check_control_vector(start)
        model_type, tensors = _gguf_content(path)
        if others := [name for name in tensors if not re.fullmatch(r"direction\.-?\d+", name)]:
            raise InputError(f"a control vector's tensors are named like direction.12, and one is {others[0]!r:.60}.")
        blocks = {int(name.removeprefix("direction.")): array for name, array in tensors.items()}
        return _from_blocks(blocks, None if model_type == NO_HINT else model_type)


def _check_control_vector(start: bytes) -> None:
    """From the file's first bytes, since gguf takes many seconds to parse a whole model's vocabulary."""
    if not start.startswith(b"GGUF"):
        raise InputError("it is not a GGUF file, which starts with the letters GGUF.")
    if not (field := _ARCHITECTURE_FIELD.search(start)):
        raise InputError("it names no architecture, so it is damaged or cut short, or not a control vector.")
    length = int.from_bytes(field[0][-8:], "little")
    if len(name := start[field.end() : field.end() + length]) < length:
        raise InputError("it is damaged or cut short.")
    if (architecture := name.decode(errors="replace")) != ARCHITECTURE:
        raise InputError(
            f"its architecture is {architecture!r:.60}, not {ARCHITECTURE!r}: it holds a model or an adapter, and no "
            "direction."
        )


def _gguf_content(path: Path) -> tuple[str | None, dict[str, np.ndarray]]:
    """The model hint, and the tensors by name."""
    gguf = _gguf()

    class Reader(gguf.GGUFReader):  # type: ignore[name-defined]
        """gguf's own reads on past the end of a file, without end if a list's length is damaged."""

        def _get(self, offset: int, *arguments: Any, **options: Any) -> Any:
            if offset >= len(self.data):
                raise EOFError(f"there is no byte {offset}")
            return super()._get(offset, *arguments, **options)

    def floats(tensor: Any) -> np.ndarray:
        return tensor.data if tensor.data.dtype.kind == "f" else gguf.dequantize(tensor.data, tensor.tensor_type)

    try:
        reader = Reader(path)
        hint = reader.get_field(f"{ARCHITECTURE}.model_hint")
        return hint and str(hint.contents()), {tensor.name: floats(tensor) for tensor in reader.tensors}
    except Exception as error:  # gguf raises whatever its parser meets in a damaged file.
        raise InputError(f"it is damaged or cut short ({error!r:.120}).") from error


def _gguf_bytes(vectors: Vectors) -> bytes:
    if vectors.layers is None:
        raise InputError("a GGUF file names each vector's layer. Give them, as in ht.Direction(vector=v, layers=[10]).")
    blocks = _by_block(vectors.vector, vectors.layers)
    with tempfile.TemporaryDirectory() as folder:
        writer = _gguf().GGUFWriter(draft := Path(folder, "direction.gguf"), ARCHITECTURE)
        writer.add_string(f"{ARCHITECTURE}.model_hint", vectors.model_type or NO_HINT)
        writer.add_uint32(f"{ARCHITECTURE}.layer_count", len(blocks))
        for block, row in blocks.items():
            writer.add_tensor(f"direction.{block}", np.ascontiguousarray(row))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return draft.read_bytes()
