"""A direction in the residual stream, as a hypothesis states it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.analysis.direction_files import Vectors, check_finite, read_vectors, write_vectors
from hypotest.analysis.direction_texts import answered, chats_of, contrast_of
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError, choose, located
from hypotest.core.ordering import in_fixed_order
from hypotest.core.wording import counted, listed
from hypotest.data.prompts import Chat, Prompt, as_chat, checked_prompt, is_whole, plain
from hypotest.data.task import Task


@dataclass(frozen=True, eq=False)
class Direction:
    """A direction to steer along: fitted on clean against corrupt prompts, fitted on two sets of texts, or given.

    A text may also be a chat or token ids. `method` is "means" (the difference of the class means) or "probe" (a
    linear probe's weights). If `paired`, positive[i] goes with negative[i]. `tokens` is where texts are read: "last" or
    "mean". `questions` are prompts that it was fitted on besides its texts. `one_way` says that every row's answer is
    the positive side.

    `layers` has the resid index of each row of `vector`. `source` is a phrase for the methods paragraph, `model_type` a
    GGUF file's model hint, and `file` the name of the file that it was loaded from.
    """

    positive: Sequence[Any] = ()
    negative: Sequence[Any] = ()
    method: str = "means"
    vector: Any = None
    _: KW_ONLY
    paired: bool = False
    tokens: str | None = None
    layers: tuple[int, ...] | None = None
    source: str | None = None
    questions: Sequence[Any] = ()
    one_way: bool = False
    model_type: str | None = None
    file: str | None = None

    def __post_init__(self) -> None:
        self._check_options()
        self._check_texts()
        for side in ("positive", "negative", "questions"):
            texts = in_fixed_order(getattr(self, side))
            object.__setattr__(
                self, side, tuple(checked_prompt(f"each of a Direction's {side}", text) for text in texts)
            )
        if self.layers is not None:
            object.__setattr__(self, "layers", self._checked_layers())

    def _check_options(self) -> None:
        if self.method not in ("means", "probe"):
            raise InputError(f"a Direction's method is 'means' or 'probe', not {self.method!r}.")
        if self.tokens not in (None, "last", "mean"):
            raise InputError(f"a Direction's tokens is 'last' or 'mean', not {self.tokens!r}.")
        if self.tokens and self.vector is not None:
            raise InputError("a Direction's tokens says where texts are read, so it does not go with a vector.")
        for name in ("paired", "one_way"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"a Direction's {name} is True or False, not {value!r:.60}.")
        for name in ("source", "model_type", "file"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"a Direction's {name} is a text, not {value!r:.60}.")

    def _check_texts(self) -> None:
        if isinstance(self.positive, str) or isinstance(self.negative, str):
            raise InputError("a Direction's positive and negative are lists of texts, not single texts.")
        if isinstance(self.questions, str) or not isinstance(self.questions, Iterable):
            raise InputError(f"a Direction's questions are a list of prompts, not {self.questions!r:.60}.")
        if bool(len(self.positive)) != bool(len(self.negative)):
            raise InputError("a Direction needs both positive and negative texts, or neither.")
        if self.vector is not None and len(self.positive):
            raise InputError("a Direction takes a vector or texts to fit one on, not both.")
        if self.paired:
            _check_pairs(self.positive, self.negative, "a paired Direction's texts")

    def _checked_layers(self) -> tuple[int, ...]:
        layers = list(self.layers) if isinstance(self.layers, range) else plain(self.layers)
        whole = isinstance(layers, list) and layers and all(is_whole(layer) and layer >= 0 for layer in layers)
        if not whole or any(before >= after for before, after in pairwise(layers)):
            raise InputError(f"a Direction's layers are ascending resid indices, as in [9, 10], not {layers!r:.60}.")
        if (given := self.given) is None:
            raise InputError("a Direction's layers go with a vector. Texts are read at the node's components.")
        if np.atleast_2d(given).shape[:-1] != (len(layers),):
            raise InputError(
                f"a Direction with {counted(len(layers), 'layer')} needs a vector of shape [{len(layers)}, width], not "
                f"{list(given.shape)}."
            )
        return tuple(layers)

    @classmethod
    def from_system_prompts(
        cls, positive: str | Sequence[str], negative: str | Sequence[str], questions: Any, method: str = "means"
    ) -> "Direction":
        """Each question under each pair of system prompts. `questions` are texts, chats or a task."""
        systems = [[side] if isinstance(side, str) else side for side in (positive, negative)]
        for side in systems:
            if not isinstance(side, Iterable) or not all(isinstance(text, str) and text.strip() for text in side):
                raise InputError(f"system prompts are a text or a list of texts, none of them empty, not {side!r:.80}.")
        _check_pairs(systems[0], systems[1], "system prompts")
        if same := [one for one, other in zip(*systems, strict=True) if one == other]:
            raise InputError(f"{same[0]!r:.80} is both the positive and the negative system prompt of a pair.")
        prompts, chats = chats_of(questions)
        sides = [[Chat((("system", text), *chat.messages)) for text in side for chat in chats] for side in systems]
        return cls(
            sides[0],
            sides[1],
            method,
            paired=True,
            tokens="last",
            source=f"{counted(len(systems[0]), 'pair')} of system prompts on {counted(len(chats), 'question')}",
            questions=list(dict.fromkeys([*prompts, *chats])),
        )

    @classmethod
    def from_answers(cls, task: Task, method: str = "means", chat: bool = False) -> "Direction":
        """Contrastive activation addition: each prompt with its answer, against the same with its foil.

        With `chat`, a text prompt is a user's message, and the answer the reply.
        """
        if not isinstance(task, Task):
            raise InputError(f"from_answers takes an ht.Task with answers and foils, not {task!r:.60}.")
        given = [row["clean"] for row in task]
        prompts, positive, negative = [], [], []
        for index, row in enumerate(task):
            with located(task.place(index)):
                prompts.append(prompt := as_chat(row["clean"]) if chat else row["clean"])
                answer, foil = contrast_of(row)
                positive.append(answered(prompt, answer, task.join))
                negative.append(answered(prompt, foil, task.join))
        return cls(
            positive,
            negative,
            method,
            paired=True,
            tokens="last",
            source=f"the two answers to {counted(len(task), 'question')}",
            questions=list(dict.fromkeys([*given, *prompts])),
            one_way=True,
        )

    @classmethod
    def load(cls, path: str | PathLike[str], first_layer: int | None = None) -> "Direction":
        """Read a .gguf control vector or a .pt file. `first_layer` is the resid index of a bare tensor's first row."""
        file = Path(path).expanduser()
        vector, layers, model_type = read_vectors(file, first_layer)
        return cls(vector=vector, layers=layers, model_type=model_type, source=f"the file {file.name}", file=file.name)

    @classmethod
    def from_result(cls, result: Any, node: str | None = None) -> "Direction":
        """The direction that a verdict tested: what dose 1 adds at each layer."""
        if not hasattr(result, "checks"):
            raise InputError(f"from_result takes one result of ht.run, not a value of type {type(result).__name__}.")
        stored = [(getattr(check, "data", None) or {}).get("direction") for check in result.checks]
        if not (tested := {each["node"]: each for each in stored if each}):
            raise InputError("this result holds no direction: no steering check was measured in it.")
        if node is None and len(tested) > 1:
            raise InputError(f"this result has the directions {listed(map(repr, tested))}. Name one with node=.")
        choose("direction", name := next(iter(tested)) if node is None else node, tested)
        return cls(
            vector=np.array(tested[name]["vector"], np.float32),
            layers=tested[name]["layers"],
            model_type=tested[name].get("model_type"),
            questions=tested[name].get("held_out", ()),
            source=f"an earlier test of “{name}”",
        )

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write .gguf or .pt, by the name's ending. A .pt file of a single vector does not keep its layer.

        Only with `force` does it replace a file that hypotest did not write.
        """
        write_vectors(Path(path).expanduser(), Vectors(self._rows("save"), self.layers, self.model_type), force)

    @property
    def given(self) -> np.ndarray | None:
        """`vector` as an array."""
        vector = self.vector.detach().cpu().float() if hasattr(self.vector, "detach") else self.vector
        try:
            return None if vector is None else np.asarray(vector, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"a Direction's vector holds numbers, not {vector!r:.60}.") from None

    @property
    def sites(self) -> list[str]:
        """The sites of `layers`, for a node's components."""
        if self.layers is None:
            cure = "Pass first_layer= to load" if self.file else "Give it a vector with layers="
            raise InputError(f"{self._name} does not name its layers. {cure}, or write components=['resid10'].")
        return [f"resid{layer}" for layer in self.layers]

    @property
    def held_out(self) -> list[Prompt]:
        """The prompts that it was fitted on, which cannot test it."""
        return [*self.positive, *self.negative, *self.questions]

    @property
    def key(self) -> tuple[object, object]:
        """What the history tells directions apart by. Where it came from is left out."""
        vector = None if self.given is None else self.given.tolist()
        positive, negative = list(map(str, self.positive)), list(map(str, self.negative))
        pairs = self.paired and sorted(zip(positive, negative, strict=True))
        options = {"pairs": pairs, "tokens": self.tokens, "layers": self.layers, "one_way": self.one_way}
        used = [(name, value) for name, value in options.items() if value]
        return (sorted(positive), sorted(negative), self.method, *used), vector

    def at(self, layers: Sequence[int], architecture: Architecture) -> np.ndarray:
        """[layers, width]: the given vector's rows for a node's sorted resid indices."""
        given, width = self._rows("pick layers from"), architecture.width
        if given.shape[-1] != width:
            wanted = [*given.shape[:-1], width]
            raise InputError(f"for this model, {self._name} must have shape {wanted}, not {list(given.shape)}.")
        if given.ndim == 1 and self.layers is None:
            rows = np.tile(given, (len(layers), 1))
        else:
            own = list(self.layers or self._implied_layers(len(given), layers, architecture))
            if missing := [layer for layer in layers if layer not in own]:
                raise InputError(f"{self._name} has no vector for {_spans(missing)}. It has {_spans(own)}.")
            rows = np.atleast_2d(given)[[own.index(layer) for layer in layers]]
        check_finite(rows)
        return rows

    def _implied_layers(self, rows: int, layers: Sequence[int], architecture: Architecture) -> Sequence[int]:
        if rows == architecture.layers and self.file:
            raise InputError(
                f"{self._name} has a row for each of the model's {rows} blocks, which may be their inputs or their "
                "outputs. Pass first_layer=0 to load for inputs, or first_layer=1 for outputs."
            )
        if rows == len(layers):
            return layers
        if rows == architecture.layers + 1:
            return range(rows)
        cure = "pass first_layer= to load" if self.file else "say which they are with layers="
        raise InputError(
            f"{self._name} has {counted(rows, 'row')}. Give one for each of the node's layers ({len(layers)}) or each "
            f"of resid0 to resid{architecture.layers} ({architecture.layers + 1}), or {cure}."
        )

    def _rows(self, purpose: str) -> np.ndarray:
        if (given := self.given) is None:
            raise InputError(
                f"this direction has no vector to {purpose}, as it is fitted when it is tested. Take the fitted one "
                "with ht.Direction.from_result(result)."
            )
        if given.ndim not in (1, 2) or not given.size:
            raise InputError(f"a Direction's vector has shape [width] or [layers, width], not {list(given.shape)}.")
        return given

    @property
    def _name(self) -> str:
        return f"the file {self.file}" if self.file else "the direction"


def _spans(layers: Sequence[int]) -> str:
    """As in "resid2 to resid9 and resid12"."""
    firsts = [layer for layer in layers if layer - 1 not in layers]
    lasts = [layer for layer in layers if layer + 1 not in layers]
    return listed(f"resid{a}" if a == b else f"resid{a} to resid{b}" for a, b in zip(firsts, lasts, strict=True))


def _check_pairs(positive: Any, negative: Any, name: str) -> None:
    if not all(hasattr(side, "__getitem__") and not isinstance(side, Mapping) for side in (positive, negative)):
        raise InputError(f"{name} are paired by their order, so give them as lists.")
    if len(positive) != len(negative) or not len(positive):
        raise InputError(f"{name} come in pairs, and there are {len(positive)} positive and {len(negative)} negative.")
