"""The activations that a layer may have built in."""

from collections.abc import Callable

from layergen.errors import ModelError
from layergen.formats.ncnn.param import Layer
from layergen.ops import Expr, X, call, formulas

# How many constants each needs, and its formula.
_ACTIVATIONS: list[tuple[int, Callable[..., Expr]]] = [
    (0, lambda: X),
    (0, lambda: call("relu", X)),
    (1, lambda slope: call("leaky_relu", X, slope)),
    (2, lambda low, high: call("clamp", X, low, high)),
    (0, lambda: call("sigmoid", X)),
    (0, lambda: call("mish", X)),
    (2, formulas.hard_swish),
]


def fused_activation(layer: Layer, key: int = 9) -> Expr:
    """The next id holds its constants."""
    choice = layer.integer(key)
    if choice not in range(len(_ACTIVATIONS)):
        raise ModelError(f"id {key} (the activation) is {choice}; expected 0 to {len(_ACTIVATIONS) - 1}")
    count, formula = _ACTIVATIONS[choice]
    constants = layer.numbers(key + 1)[:count] if count else ()
    if len(constants) < count:
        raise ModelError(f"id {key + 1} holds {len(constants)} values; activation {choice} needs {count}")
    return formula(*constants)
