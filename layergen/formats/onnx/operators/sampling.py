"""GridSample."""

from typing import Literal

from layergen import ops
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
    op = ops.GridSample(OLD_NAMES.get(mode, mode), padding_mode, bool(align_corners))  # type: ignore[arg-type]
    return scope.apply(op, x, grid)
