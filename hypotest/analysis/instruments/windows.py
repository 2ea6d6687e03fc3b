"""Windows of neighbouring layers, which are edited together because one layer alone often does little."""

from hypotest.core.errors import check_count
from hypotest.lab.lab import Lab


def layer_windows(lab: Lab, window: int | None) -> list[range]:
    """For each layer, the `window` layers centred on it, cut at the model's ends. An even window reaches lower.

    The default is an odd number near a fifth of the layers: 3 of 12, 5 of 28 and 9 of 48.
    """
    layers = lab.architecture.layers
    check_count("window", size := layers // 5 | 1 if window is None else window, least=1)
    return [range(max(0, layer - size // 2), min(layers, layer - size // 2 + size)) for layer in range(layers)]


def window_note(windows: list[range]) -> str:
    if (size := max(map(len, windows))) == 1:
        return "Each layer is taken alone."
    return f"Each layer stands for a window of up to {size} layers around it."
