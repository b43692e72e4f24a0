"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import prod

import numpy as np

from layergen.common.dtypes import DType
from layergen.common.shapes import Shape
from layergen.common.sizes import Condition


class Op(ABC):
    """An immutable, hashable description of one computation. Images have axes N, C, H, W, however they are stored."""

    @abstractmethod
    def infer(self, *shapes: Shape) -> Shape:
        """The shape of every output. Raises `SpecError` if the inputs do not fit."""

    @abstractmethod
    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """The reference: float64 in, float64 out (int32 for indices)."""

    def conditions(self, *shapes: Shape) -> Iterator[Condition]:
        """What it needs of open sizes. `infer` then sees one spelling for those that must be equal."""
        yield from ()

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """The element type of each output."""
        return (DType.FLOAT32,)

    @property
    def exact(self) -> bool:
        """Whether it only selects and moves values."""
        return False

    def flops(self, *shapes: Shape) -> int:
        return prod(shapes[0])
