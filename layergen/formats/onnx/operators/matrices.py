"""Matrix products. One with a constant on the right becomes a 1x1 convolution."""

import re
from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import Scope, Value
from layergen.formats.onnx.signatures import Flag, converts
from layergen.graph import Tensor, composites
from layergen.ops import X, Y


@converts("MatMul")
def matmul(scope: Scope, a: Tensor, b: Tensor, /) -> Tensor:
    return composites.matmul(scope, a, b)


@converts("Gemm")
def gemm(
    scope: Scope,
    a: Tensor,
    b: Tensor,
    c: Value | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Value:
    if transA and len(a.shape) > 1:
        a = composites.swapped(scope, a)
    if len(b.shape) != 2 or not scope.agree(a.shape[-1:], [b.shape[transB]]):
        raise SpecError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}, with transB {transB}")
    term = None if c is None or beta == 0 else scope.formula(X * beta, c)
    if b.data is None:
        product = matmul(scope, a, scope.transpose(b, (1, 0)) if transB else b)
    else:
        weight = np.ascontiguousarray(b.data if transB else b.data.T)
        if alpha == 1 and isinstance(term, np.ndarray) and term.shape in [(len(weight),), (1, len(weight))]:
            return composites.linear(scope, a, weight, term.ravel())
        product = composites.linear(scope, a, weight, None)
    product = scope.map(X * alpha, product)
    return product if term is None else scope.formula(X + Y, product, term)


Term = tuple[Tensor, list[str]]  # with a label for each axis
_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


@converts("Einsum")
def einsum(scope: Scope, /, *operands: Tensor, equation: str) -> Tensor:
    """Multiplies from left to right. Axes of size 1 are left out until the end, which is how they broadcast."""
    given, wanted = _labels(equation, [len(x.shape) for x in operands])
    sizes: dict[str, int] = {}
    terms: list[Term] = []
    for x, labels in zip(operands, given):
        axes = [(label, size) for label, size in zip(labels, x.shape) if size != 1]
        if not scope.agree([size for _, size in axes], [sizes.setdefault(label, size) for label, size in axes]):
            raise SpecError(f"shapes {', '.join(str(x.shape) for x in operands)} do not fit {equation!r}")
        terms.append(_diagonal(scope, scope.reshape(x, [size for _, size in axes]), [label for label, _ in axes]))
    result, *rest = terms
    while rest:
        term = rest.pop(0)
        result = _contracted(scope, result, term, {*wanted, *(label for _, labels in rest for label in labels)})
    x, labels = _summed(scope, result, wanted)
    x = scope.transpose(x, [labels.index(label) for label in wanted if label in labels])
    return scope.reshape(x, [sizes.get(label, 1) for label in wanted])


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Those of each operand and of the result. The axes of an ellipsis are numbered from its end."""
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if not match or match[1].count(",") + 1 != len(ranks):
        raise ModelError(f"equation is {equation[:60]!r}; expected one in Einstein's notation, for {len(ranks)} inputs")

    def spelled(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(hidden if dots else 0, 0, -1)), *after]

    terms = match[1].split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    given = list(map(spelled, terms, hidden))
    once = sorted(letter for letter in match[1] if letter.isalpha() and match[1].count(letter) == 1)
    wanted = spelled("..." + "".join(once) if match[2] is None else match[2], max(hidden))
    known = {label for labels in given for label in labels}
    if list(map(len, given)) != list(ranks) or len(known.intersection(wanted)) < len(wanted):
        raise SpecError(f"equation {equation[:60]!r} does not fit inputs of ranks {list(ranks)}")
    return given, wanted


def _diagonal(scope: Scope, x: Tensor, labels: list[str]) -> Term:
    """With one axis for each label."""
    for label in dict.fromkeys(labels):
        same = [axis for axis, other in enumerate(labels) if other == label]
        if len(same) > 1:
            size, kept = x.shape[same[0]], [axis for axis in range(len(labels)) if axis not in same]
            cells = prod([size] * len(same))
            cube = scope.reshape(scope.transpose(x, kept + same), [*(x.shape[a] for a in kept), cells])
            x = scope.slice(cube, {-1: slice(None, None, (cells - 1) // (size - 1))})
            labels = [*(labels[axis] for axis in kept), label]
    return x, labels


def _summed(scope: Scope, term: Term, needed: Collection[str]) -> Term:
    x, labels = term
    total = scope.reduce("sum", x, [axis for axis, label in enumerate(labels) if label not in needed])
    return scope.reshape(total, [size for size in total.shape if size != 1]), [
        each for each in labels if each in needed
    ]


def _contracted(scope: Scope, left: Term, right: Term, needed: set[str]) -> Term:
    """The product of two terms, summed over every label that is not needed."""
    left, right = _summed(scope, left, needed.union(right[1])), _summed(scope, right, needed.union(left[1]))
    if left[0].data is not None:  # a constant on the right is a layer's weights
        left, right = right, left
    sizes = dict(zip(left[1] + right[1], left[0].shape + right[0].shape))
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label not in needed]
    rows, columns = ([label for label in own if label not in batch + inner] for _, own in (left, right))

    def matrices(term: Term, *sides: list[str]) -> Tensor:
        groups = [*([label] for label in batch), *sides]
        ordered = scope.transpose(term[0], [term[1].index(label) for group in groups for label in group])
        return scope.reshape(ordered, [prod(sizes[label] for label in group) for group in groups])

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    labels = batch + rows + columns
    product = composites.matmul(scope, a, b) if inner else scope.map(X * Y, a, b)
    return scope.reshape(product, [sizes[label] for label in labels]), labels
