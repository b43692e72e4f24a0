"""MatMul, Gemm and MultiHeadAttention."""

from collections.abc import Iterator
from math import prod

from layergen.errors import ModelError, SpecError
from layergen.formats.ncnn.kind import Kind, Step, Stored, stored_weights
from layergen.formats.ncnn.param import Layer
from layergen.graph import Tensor, composites
from layergen.ops import Shape, X, Y


def matmul(step: Step) -> Tensor:
    """As in NumPy, on the blobs' own axes."""
    builder, (a, b) = step.builder, step.inputs
    if len(b.shape) > 2 and step.layer.integer(0):
        b = composites.swapped(builder, b)
    left, right = a.shape[1:], b.shape[1:] if len(b.shape) > 2 else (*b.shape[1:], 1)
    rank = max(len(left), len(right))
    operands = (step.reshape(x, (1,) * (rank - len(shape)) + shape) for x, shape in [(a, left), (b, right)])
    product = _product(step, *operands)
    return step.reshape(product, product.shape[1:-2] + left[-2:-1] + b.shape[2:][-1:] or (1,))


def gemm(step: Step) -> Tensor:
    builder, layer = step.builder, step.layer
    given, arrays = iter(step.inputs), iter(step.arrays)
    a, b, c = (
        builder.constant(next(arrays).reshape(1, *shape))
        if shape
        else None
        if layer.integer(key)
        else next(given, None)
        for key, shape in zip((4, 5, 6), _constant_shapes(layer))
    )
    assert a and b, "the inputs were counted on loading"
    a, b = (step.reshape(x, (prod(x.shape[1:-1]), x.shape[-1])) for x in (a, b))
    a, b = (composites.swapped(builder, x) if layer.integer(key) else x for key, x in [(2, a), (3, b)])
    result = _product(step, a, b)
    if c:
        if len(c.shape) == 2 and c.shape[1] != result.shape[2]:  # a vector that fits no row is a column
            c = step.reshape(c, (c.shape[1], 1))
        c = step.reshape(c, (prod(c.shape[1:-1]), c.shape[-1]))
        result = builder.map(X + Y, result, builder.map(X * layer.number(1, 1), c))
    result = builder.map(X * layer.number(0, 1), result)
    result = composites.swapped(builder, result) if layer.integer(14) else result
    return step.reshape(result, (result.shape[1], 1, result.shape[2])) if layer.integer(11) else result


def _product(step: Step, a: Tensor, b: Tensor) -> Tensor:
    """A constant matrix on the right loses its batch axis, which makes it a layer's weights."""
    if b.data is not None and b.size == prod(b.shape[-2:]):
        b = step.builder.reshape(b, b.shape[-2:])
    return composites.matmul(step.builder, a, b)


def _constant_shapes(layer: Layer) -> list[Shape | None]:
    """Those of Gemm's A, B and C, where the .bin has them."""
    axes = [(7, 9)[:: -1 if layer.integer(2) else 1], (9, 8)[:: -1 if layer.integer(3) else 1]]
    axes.append({-1: (), 0: (0, 0), 1: (7, 0), 2: (7, 0), 3: (7, 8), 4: (0, 8)}.get(layer.integer(10), ()))
    return [
        tuple(layer.integer(key, least=1) if key else 1 for key in keys) or None if layer.integer(flag) else None
        for flag, keys in zip((4, 5, 6), axes)
    ]


def _stored_gemm(layer: Layer) -> list[Stored]:
    return [stored_weights(prod(shape), max(1, layer.integer(9))) for shape in _constant_shapes(layer) if shape]


def _check_gemm(layer: Layer) -> Iterator[str]:
    least = (not layer.integer(4)) + (not layer.integer(5))
    if not least <= len(layer.inputs) <= least + (not layer.integer(6)):
        expected = least if layer.integer(6) else f"{least} or {least + 1}"
        yield f"it has {len(layer.inputs)} inputs; with these ids, expected {expected}"


def attention(step: Step) -> Tensor:
    """Its inputs are queries, keys and values, each standing in for those after it, and then perhaps a mask."""
    builder, layer, heads = step.builder, step.layer, step.layer.integer(1, 1)
    sources, mask = (step.inputs[:-1], step.inputs[-1]) if layer.integer(5) else (step.inputs, None)

    def projected(index: int, x: Tensor) -> Tensor:
        weight, bias = step.arrays[2 * index : 2 * index + 2]
        if x.shape[2:] != (weight.size // bias.size,):
            raise SpecError(f"an input's shape is {x.shape}; expected (batch, length, {weight.size // bias.size})")
        return composites.linear(builder, x, weight.reshape(bias.size, -1), bias)

    query, key, value = (
        composites.split_heads(builder, projected(index, sources[min(index, len(sources) - 1)]), heads)
        for index in range(3)
    )
    if mask and len(mask.shape) > 4:
        raise SpecError(f"the mask's shape is {mask.shape}; expected (batch, queries, keys), perhaps for each head")
    bias = mask and step.reshape(mask, (1,) * (4 - len(mask.shape)) + mask.shape[1:])
    attended = composites.attention(builder, query, key, value, layer.number(6, query.shape[3] ** -0.5), bias)
    return projected(3, composites.join_heads(builder, attended.result))


def _stored_attention(layer: Layer) -> list[Stored]:
    width, size = layer.integer(0, least=1), layer.integer(2, least=1)
    if size % width or width % layer.integer(1, 1, least=1):
        raise ModelError(f"id 0 (the width) is {width}; expected a multiple of the heads, and a divisor of {size}")
    depths = size // width, layer.integer(3, width, least=1), layer.integer(4, width, least=1)
    shapes = *((width, depth) for depth in depths), (depths[0], width)
    return [each for rows, depth in shapes for each in (stored_weights(rows * depth, depth), Stored(rows))]


def _check_attention(layer: Layer) -> Iterator[str]:
    if len(layer.inputs) - bool(layer.integer(5)) not in range(1, 4):
        yield f"it has {len(layer.inputs)} inputs; expected 1 to 3, and then a mask if id 5 is set"


_QUANTISED = {18: "quantisation"}

KINDS = {
    "MatMul": Kind(matmul, inputs=range(2, 3), integers=[0]),
    "Gemm": Kind(
        gemm,
        inputs=range(4),
        stored=_stored_gemm,
        choices={10: range(-1, 5)},
        refused=_QUANTISED,
        check=_check_gemm,
        integers=(11, 14),
        numbers=(0, 1),
    ),
    "MultiHeadAttention": Kind(
        attention,
        inputs=range(1, 5),
        stored=_stored_attention,
        refused={**_QUANTISED, 7: "a cache of keys and values"},
        check=_check_attention,
        numbers=[6],
    ),
}
