"""Converts a picture to PDF or PNG, by copying its shapes and text onto a Matplotlib figure.

Only what `hypotest.drawing` writes is understood. Matplotlib is slow to import, so import this only when it is needed.
"""

import base64
import io
import re
import warnings
from typing import Any
from xml.etree import ElementTree

import matplotlib
from fontTools.pens.recordingPen import RecordingPen
from fontTools.svgLib.path import parse_path
from fontTools.svgLib.path.shapes import PathBuilder
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from hypotest.drawing.svg import FONT

POINTS_PER_INCH = 72  # a pixel of the SVG becomes a point
DPI, MOST_PIXELS = 130, 30_000  # of a PNG's longer side
CODES = {"moveTo": Path.MOVETO, "lineTo": Path.LINETO, "curveTo": Path.CURVE4}
ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def converted(picture: str, format: str) -> bytes:
    """The bytes of a "pdf", which embeds TrueType fonts, or of a "png". The same picture gives the same bytes."""
    figure, buffer = figure_of(picture), io.BytesIO()
    metadata = {"Creator": "hypotest", "CreationDate": None} if format == "pdf" else {"Software": "hypotest"}
    dpi = min(DPI, MOST_PIXELS / figure.get_size_inches().max())
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=format, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


def figure_of(picture: str) -> Figure:
    """A figure with one axes, whose coordinates are the picture's pixels from the top left."""
    root = ElementTree.fromstring(picture)
    width, height = float(root.attrib["width"]), float(root.attrib["height"])
    figure = Figure((width / POINTS_PER_INCH, height / POINTS_PER_INCH))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    _copy(root, axes, Affine2D())
    return figure


def _copy(element: ElementTree.Element, axes: Axes, outer: Affine2D) -> None:
    kind, style = element.tag.rpartition("}")[2], element.attrib
    x, y, degrees = (*map(float, re.findall(r"-?[\d.]+", style.pop("transform", ""))), 0, 0, 0)[:3]
    transform = Affine2D(outer.get_matrix() @ Affine2D().rotate_deg(degrees).translate(x, y).get_matrix())
    if kind in ("svg", "g"):
        for child in element:
            _copy(child, axes, transform)
    elif kind == "text":
        x, y = transform.transform((float(style["x"]), float(style["y"])))
        text = axes.text(x, y, element.text or "", parse_math=False, usetex=False, zorder=1)
        text.set(color=style["fill"], ha=ALIGNMENTS[style["text-anchor"]], rotation=-degrees, rotation_mode="anchor")
        text.set(fontsize=float(style.get("font-size", FONT)), weight=style.get("font-weight", "normal"))
    elif kind == "image":
        x, y = transform.transform((float(style["x"]), float(style["y"])))
        width, height = float(style["width"]), float(style["height"])
        pixels = imread(io.BytesIO(base64.b64decode(style["{http://www.w3.org/1999/xlink}href"].partition(",")[2])))
        axes.imshow(pixels, extent=(x, x + width, y + height, y), aspect="auto", interpolation="nearest", zorder=1)
    elif outline := _outline(element):
        axes.add_artist(PathPatch(outline, transform=transform + axes.transData, snap=False, **_paint(style)))


def _outline(element: ElementTree.Element) -> Path | None:
    builder, pen = PathBuilder(), RecordingPen()
    builder.add_path_from_element(element)
    parse_path("".join(builder.paths), pen)
    steps: list[tuple[Any, Any]] = []
    for command, points in pen.value:
        steps += [((0, 0), Path.CLOSEPOLY)] if command == "closePath" else [(point, CODES[command]) for point in points]
    if not steps:
        return None
    outline = Path([point for point, _ in steps], [code for _, code in steps])
    outline.should_simplify = False  # simplifying would drop dots
    return outline


def _paint(style: dict[str, str]) -> dict[str, Any]:
    width = float(style.get("stroke-width", 1))
    dashes = [float(length) / width for length in style.get("stroke-dasharray", "").split()]
    return {
        "facecolor": to_rgba(style["fill"], float(style.get("fill-opacity", 1))),
        "edgecolor": to_rgba(style.get("stroke", "none"), float(style.get("stroke-opacity", 1))),
        "linewidth": width,
        "linestyle": (0, dashes) if dashes else "solid",
        "capstyle": style.get("stroke-linecap", "butt"),
    }
