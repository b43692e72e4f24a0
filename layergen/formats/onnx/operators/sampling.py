"""GridSample."""

from math import prod
from typing import Literal

from layergen import ops
from layergen.errors import SpecError
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.signatures import Flag, converts
from layergen.graph import Tensor
from layergen.ops.grid_sample import Interpolation, Outside

OLD_NAMES: dict[str, Interpolation] = {"bilinear": "linear", "bicubic": "cubic"}


@converts("GridSample")
def grid_sample(
    scope: Scope,
    x: Tensor,
    grid: Tensor,
    /,
    *,
    mode: Literal[Interpolation, "bilinear", "bicubic"] = "linear",
    padding_mode: Outside = "zeros",
    align_corners: Flag = 0,
) -> Tensor:
    rank = len(x.shape)
    if not 3 <= rank <= 5 or len(grid.shape) != rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank - 2):
        raise SpecError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}, with 1 to 3 sides")
    op = ops.GridSample(OLD_NAMES.get(mode, mode), padding_mode, bool(align_corners))  # type: ignore[arg-type]
    points = scope.reshape(grid, (x.shape[0], prod(grid.shape[1:-1]), rank - 2))
    sampled = scope.apply(op, scope.transpose(x, (0, *range(2, rank), 1)), points)
    return scope.reshape(scope.transpose(sampled, (0, 2, 1)), x.shape[:2] + grid.shape[1:-1])
