"""A grid of numbers as coloured cells. They are embedded as a bitmap, so that a large grid stays a small file."""

import base64
import io

import numpy as np
from markupsafe import Markup
from PIL import Image

from hypotest.drawing.svg import tag

# ColorBrewer's RdBu, from -1 to 1: red, white, blue.
STOPS = np.array([(103, 0, 31), (214, 96, 77), (247, 247, 247), (67, 147, 195), (5, 48, 97)])
NOT_MEASURED = 217  # grey
LEAST_PIXELS = 1024  # a side is enlarged to about this, since some viewers blur a small bitmap


def heat_image(values: np.ndarray, x: float, y: float, width: float, height: float) -> Markup:
    """`values` is [rows, columns], from -1 to 1 or NaN."""
    colours = np.stack([np.interp(values, np.linspace(-1, 1, len(STOPS)), channel) for channel in STOPS.T], axis=-1)
    image, buffer = Image.fromarray(np.nan_to_num(colours, nan=NOT_MEASURED).astype(np.uint8)), io.BytesIO()
    across, down = (side * max(1, LEAST_PIXELS // side) for side in image.size)
    image.resize((across, down), Image.Resampling.NEAREST).save(buffer, "png")
    source = {
        "xmlns:xlink": "http://www.w3.org/1999/xlink",
        "xlink:href": f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}",
    }
    return tag("image", x=x, y=y, width=width, height=height, preserveAspectRatio="none", **source)
