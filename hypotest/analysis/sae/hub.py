"""Transcoders on the Hugging Face hub, named as `owner/repository`, with an optional `/folder` and `@revision`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import huggingface_hub

from hypotest.core.errors import InputError

NAME = re.compile(r"(?:hf://)?(\w[\w.-]*/[\w.-]+)/*([^@?]*?)/*(?:(?:@|\?revision=)(.+))?")
SETTINGS = ["config.yaml", "config.json", "cfg.json", "*/cfg.json"]
CIRCUIT_TRACER = ["layer_*.safetensors", "W_enc_*.safetensors", "W_dec_*.safetensors"]
OTHERS = [f"{inside}{name}.safetensors" for inside in ("", "*/") for name in ("sae", "sae_weights")]


@cache
def settings(name: str) -> Path:
    """The local folder, with only its settings files downloaded."""
    found = _snapshot(name, SETTINGS)
    if not (found / "config.yaml").is_file() and not any(found.rglob("cfg.json")):
        raise InputError(f"{name} on the hub has no config.yaml and no cfg.json, so it holds no transcoders.")
    return found


@cache
def folder(name: str) -> Path:
    """The local folder, with its weights."""
    return _snapshot(name, SETTINGS + (CIRCUIT_TRACER if (settings(name) / "config.yaml").is_file() else OTHERS))


@cache
def file(name: str) -> Path:
    with _asking(name) as (repository, path, revision):
        return Path(huggingface_hub.hf_hub_download(repository, path, revision=revision))


def _snapshot(name: str, patterns: list[str]) -> Path:
    with _asking(name) as (repository, inside, revision):
        wanted = ["config.json", *(f"{inside}/{pattern}".lstrip("/") for pattern in patterns)]
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=wanted), inside)


@contextmanager
def _asking(name: str) -> Iterator[tuple[str, str, str | None]]:
    if not (match := NAME.fullmatch(name)):
        raise InputError(f"{name!r} is not the name of a repository on the hub.")
    try:
        yield match[1], match[2], match[3]
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(f"there is no {Path(name).absolute()}, and the hub did not give {name} ({cause}).") from error
