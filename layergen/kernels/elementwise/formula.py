"""What the algorithms for `Elementwise` have in common, and which formulas floats cannot compute."""

from typing import Any

from layergen.common.dtypes import DType
from layergen.kernels.base import Problem
from layergen.kernels.costs import expression_cycles
from layergen.kernels.nest import Loop, NestSchedule
from layergen.ops import Elementwise, Expr, X

ROUNDINGS = ("trunc", "floor", "ceil", "round")
# Integers give integers. Each has a twin in C, named whole_<name>.
CLOSED = ("add", "sub", "mul", "neg", "abs", "sign", "max", "min", "relu", "clamp", "to_byte", "fmod")
DONE_BY_STORE = {DType.UINT8: "to_byte", DType.FLOAT16: "to_half"}


class Formula(NestSchedule[Elementwise]):
    """It works on any types, in lanes of floats unless it is `in_integers`."""

    in_integers = False

    @classmethod
    def takes(cls, problem: Problem[Any]) -> bool:
        return isinstance(problem.op, Elementwise) and cls._outgrows_floats(problem) == cls.in_integers

    @staticmethod
    def _outgrows_floats(problem: Problem[Elementwise]) -> bool:
        """A product that ends as a float is left to floats, where it cannot overflow."""
        types, result, expr = [view.dtype for view in problem.inputs], problem.outputs[0].dtype, problem.op.expr
        if expr == X:
            return result.wide and types[0].wide and DType.INT64 in (result, types[0])
        multiplies = any(part.function == "mul" for part in expr.walk())
        return (result.whole or (result == DType.FLOAT32 and not multiplies)) and needs_integers(expr, types, result)

    @property
    def expr(self) -> Expr:
        """What is left to compute before the store."""
        expr = self.op.expr
        return expr.operands[0] if expr.function == DONE_BY_STORE.get(self.types[-1]) else expr

    @property
    def copies(self) -> bool:
        return self.expr == X

    @property
    def raw(self) -> bool:
        """Whether it only moves bits."""
        return self.copies and len(set(self.types)) == 1

    @property
    def formula_cycles(self) -> float:
        """For one vector, with its conversions."""
        return expression_cycles(self.op.expr) + (not self.raw) * sum(each != DType.FLOAT32 for each in self.types)

    @property
    def title(self) -> str:
        return "copy" if self.op.expr == X else self.op.expr.function if self.op.expr.operands else "fill"

    @property
    def exact(self) -> bool:
        return not self.op.expr.operands

    @property
    def args(self) -> list[str]:
        return [f"x{index}" for index in range(len(self.problem.inputs))]

    @property
    def operands(self) -> list[tuple[str, str]]:
        *sources, result = (f"{dtype.c_type} *" for dtype in self.types)
        return [*((f"const {pointer}", name) for pointer, name in zip(sources, self.args)), (result, "y")]

    @property
    def unused_args(self) -> list[str]:
        return sorted(set(self.args) - {str(part) for part in self.op.expr.walk() if part.function == "arg"})

    def steps(self, run: Loop) -> dict[str, int]:
        """The dimensions for each operand's stride along a loop."""
        return {f"{name.upper()}_STEP": step for name, step in zip([*self.args, "out"], run.strides)}


def is_whole(expr: Expr, types: list[DType]) -> bool:
    """Whether its value is sure to be an integer, for inputs of these types."""
    if expr.function == "arg":
        return types[int(expr.value)].whole
    if expr.function == "const":
        return float(expr.value).is_integer() and abs(expr.value) <= 2**63
    if expr.function == "if_greater":
        return all(is_whole(choice, types) for choice in expr.operands[2:])
    return expr.function in ROUNDINGS or (expr.function in CLOSED and all(is_whole(x, types) for x in expr.operands))


def divides(expr: Expr, types: list[DType]) -> bool:
    """Whether it is a division of integers."""
    if expr.function not in ("trunc", "floor") or expr.operands[0].function != "div":
        return False
    return all(is_whole(part, types) for part in expr.operands[0].operands)


def needs_integers(expr: Expr, types: list[DType], result: DType = DType.FLOAT32) -> bool:
    """Whether it is arithmetic on integers that may be too large for a float."""
    if not is_whole(expr, types) or expr.function == "const":
        return False
    if expr.function == "arg":
        return types[int(expr.value)].wide
    parts = expr.operands[0].operands if divides(expr, types) else expr.operands
    return (result.wide and expr.function == "mul") or any(needs_integers(part, types, result) for part in parts)
