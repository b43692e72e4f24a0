"""What the integer convolutions share: their types, the factors of each output channel, and staged rows of bytes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import LINE_BYTES, LINE_FLOATS, Problem, round_up
from layergen.kernels.convolution.common import FLOAT, ConvSchedule
from layergen.kernels.integer.requantization import Requantization
from layergen.ops import IntegerConv

BYTE_VECTORS = 4  # of sums, that fill one vector of bytes
FINISHING_CYCLES = 3  # to scale a vector of sums and store it as bytes, in multiply-adds
STAGING_CYCLES, STAGED_ROW_CYCLES = 2.5, 12  # for each vector, and for each row


class IntegerSchedule(ConvSchedule):
    """Packed weights start with three rows: each channel's first sum, its scale and its bias."""

    op: IntegerConv

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        if not isinstance(problem.op, IntegerConv):
            return False
        image, result, extras = problem.inputs[0], problem.outputs[0], problem.inputs[problem.op.first_extra :]
        return (
            image.dtype in (DType.UINT8, DType.INT16)
            and result.dtype in (DType.UINT8, DType.INT32, DType.FLOAT32)
            and all(view.dtype in (DType.UINT8, DType.FLOAT32) for view in extras)
            and all(view.channels_last for view in (image, result, *extras))
        )

    @property
    def precision(self) -> str:
        return "int8"

    @property
    def in_bytes(self) -> bool:
        """Whether the image and the weights both are."""
        return (self.image.dtype, self.problem.inputs[1].dtype) == (DType.UINT8, DType.INT8)

    @cached_property
    def requantization(self) -> Requantization:
        return Requantization.of(self.op.epilogue, self.epilogue.result.dtype == DType.UINT8)

    @property
    def finishing_cycles(self) -> float:
        """For one vector of sums."""
        return FINISHING_CYCLES * self.target.fma_cycles + len(self.epilogue.extras) + self.requantization.cycles

    @property
    def factor_pitch(self) -> int:
        return round_up(self.epilogue.result.shape[1] + self.target.lanes, LINE_FLOATS)

    @property
    def factor_bytes(self) -> int:
        return 3 * FLOAT * self.factor_pitch

    def staged_pitch(self, columns: int, dtype: DType = DType.UINT8) -> int:
        """Of staged rows, each of which has a vector to spare."""
        return round_up(columns * self.image.shape[1] * dtype.size + LINE_BYTES, LINE_BYTES) // dtype.size

    def staging_cycles(self, row_bytes: int) -> float:
        return STAGED_ROW_CYCLES + STAGING_CYCLES * self.target.store_cycles * row_bytes / self.target.isa.vector_bytes

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"ZERO_POINT": self.op.zero_point, "FACTORS": self.factor_pitch}
