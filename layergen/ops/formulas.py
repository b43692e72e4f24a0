"""Activations that several formats share, composed from the functions of `expr`."""

import math

from layergen.ops.expr import Expr, X, call


def hard_sigmoid(slope: float = 1 / 6, offset: float = 0.5) -> Expr:
    return call("clamp", X * slope + offset, 0, 1)


def hard_swish(slope: float = 1 / 6, offset: float = 0.5) -> Expr:
    return X * hard_sigmoid(slope, offset)


def elu(alpha: float = 1.0) -> Expr:
    return call("if_greater", X, 0, X, alpha * call("expm1", X))


def selu(alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Expr:
    return scale * elu(alpha)


def gelu_tanh() -> Expr:
    """x/2 * (1 + tanh(u)), written as x * sigmoid(2u) so that the negative tail does not cancel."""
    linear = 2 * math.sqrt(2 / math.pi)
    return X * call("sigmoid", X * (X * X * (0.044715 * linear) + linear))
