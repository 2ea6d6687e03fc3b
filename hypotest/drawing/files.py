"""A picture as a file: SVG, PDF or PNG, by the file's extension."""

from os import PathLike
from pathlib import Path

from hypotest.core.errors import InputError

EXTENSIONS = (".svg", ".pdf", ".png")


def format_of(path: str | PathLike[str]) -> str:
    if (extension := Path(path).suffix.lower()) not in EXTENSIONS:
        raise InputError(f"{path}: a picture's name ends in .pdf, .svg or .png.")
    return extension[1:]


def rendered(picture: str, format: str) -> bytes:
    if format == "svg":
        return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- Made by hypotest -->\n{picture}'.encode()
    from hypotest.drawing.export import converted

    return converted(picture, format)
