"""A costly activation between two bytes runs as a table. For that the sums before it are rounded to a byte too."""

import numpy as np

from layergen import ops
from layergen.graph.core import evaluate
from layergen.ops import Expr, X, call, formulas
from layergen.quantization.scales import Grid

# Each rises without bound, and fades to 0 on the left.
COSTLY = call("silu", X), call("gelu", X), call("mish", X), formulas.gelu_tanh()
FADED = -20
ROOM = 1.25  # times the least sum that was seen


def grid_before(activation: Expr, sums: np.ndarray, result: Grid) -> Grid | None:
    """Over the sums whose results differ on their own grid, as far left as `sums` suggest that they go."""
    points = np.linspace(FADED, 255 * float(result.scale[0]) + 1, 4096).reshape(1, 1, 1, -1)
    changes = np.flatnonzero(np.diff(result.codes(activated(activation, points))))
    if not changes.size:
        return None
    low = min(max(points.flat[changes[0]], ROOM * sums.min()), 0)
    high = max(points.flat[changes[-1] + 1], 0)
    scale = (high - low) / 254  # a step is spare, since the zero point is rounded
    return Grid(np.array([scale], np.float32), int(np.ceil(-low / scale))) if scale > 0 else None


def activated(activation: Expr, sums: np.ndarray) -> np.ndarray:
    return evaluate(ops.Elementwise(activation, sums.shape), [sums], np.float32)[0]
