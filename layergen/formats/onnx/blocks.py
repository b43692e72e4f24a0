"""The block of a tensor that ScatterND's indices list, as exporters write `x[..., a:b] = updates`."""

from typing import NamedTuple

import numpy as np

from layergen import ops
from layergen.common.sizes import TiedError
from layergen.errors import ModelError
from layergen.graph import Builder, Node, Tensor
from layergen.ops import Cut, Shape

NO_BLOCK = "indices that do not cover one block of the tensor, in order, are not supported"


class Ranges(NamedTuple):
    """Indices that are computed from open sizes: their shape, and the positions that they list along each axis."""

    shape: Shape
    cuts: list[Cut]


class _Ramp(NamedTuple):
    """A tensor whose values rise by one from `start` along an `axis`, or with none are all the same."""

    start: int
    axis: int | None = None


def listed_block(indices: np.ndarray, shape: Shape) -> list[Cut]:
    cells = indices.reshape(-1, indices.shape[-1])
    cells = (
        np.where(cells < 0, cells + np.array(shape[: cells.shape[1]], np.int64), cells) if (cells < 0).any() else cells
    )
    sizes = cells[-1] - cells[0] + 1
    if sizes.min() < 1 or np.prod(sizes, dtype=object) != len(cells):
        raise ModelError(NO_BLOCK)
    if (cells != np.argwhere(np.ones(sizes, bool)) + cells[0]).any():
        raise ModelError(NO_BLOCK)
    return list(map(Cut, cells[0].tolist(), sizes.tolist()))


def traced(builder: Builder, indices: Tensor) -> Ranges:
    """Follows each coordinate back to the range or the number that it was stretched from."""
    writers = {node.outputs[0]: node for node in builder.nodes}
    writer, last = writers.get(indices), len(indices.shape) - 1
    parts = writer.inputs if writer and writer.op == ops.Concat(last) else (indices,)
    ramps = [_ramp(writers, part) for part in parts]
    wide = [axis for axis, size in enumerate(indices.shape[:-1]) if size != 1]
    if len(parts) != indices.shape[-1] or [ramp.axis for ramp in ramps if ramp.axis is not None] != wide:
        raise TiedError(NO_BLOCK)
    return Ranges(indices.shape, [Cut(start, 1 if axis is None else indices.shape[axis]) for start, axis in ramps])


def _ramp(writers: dict[Tensor, Node], x: Tensor) -> _Ramp:
    wide = [axis for axis, size in enumerate(x.shape) if size != 1]
    if x.data is not None:
        start = int(x.data.flat[0])
        if (x.data == start).all():
            return _Ramp(start)
        if len(wide) == 1 and (x.data.ravel() == start + np.arange(x.size)).all():
            return _Ramp(start, *wide)
    elif node := writers.get(x):
        match node.op, [_ramp(writers, each) for each in node.inputs]:
            case ops.Count(start), []:
                return _Ramp(start, *wide)
            case ops.Elementwise(ops.Expr("const", value=value)), []:
                return _Ramp(int(value))
            case ops.Elementwise(ops.X) | ops.Reshape() | ops.Slice(), [_Ramp(_, None) as level]:
                return level
            case ops.Elementwise(ops.X), [ramp]:
                return ramp
            case ops.Slice(cuts), [_Ramp(start, int(axis))] if cuts[axis].step == 1:
                return _Ramp(start + cuts[axis].start, axis if axis in wide else None)
            case ops.Reshape(), [_Ramp(start, int(axis))]:
                before = [each for each, size in enumerate(node.inputs[0].shape) if size != 1]
                if [node.inputs[0].shape[each] for each in before] == [x.shape[each] for each in wide]:
                    return _Ramp(start, wide[before.index(axis)])
    raise TiedError(NO_BLOCK)
