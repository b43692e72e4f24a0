"""A model taken from PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from layergen.common import sizes
from layergen.errors import ModelError, SpecError
from layergen.formats.onnx.scope import settled
from layergen.formats.onnx.shape_arithmetic import Sizes
from layergen.formats.pytorch import operators  # noqa: F401 (fills the table of converters)
from layergen.formats.pytorch.scope import CONVERTERS, AtenScope
from layergen.formats.pytorch.sizes import Formula
from layergen.formats.pytorch.trace import Call, Reference, Trace
from layergen.graph import Builder, Tensor
from layergen.graph.batching import same
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape
from layergen.ops import Shape
from layergen.passes import optimize


class TorchModel(Model):
    """Follows the first of its traces that holds for the inputs' shapes. The first one's example is the default.

    `fixed` holds the sizes that the user exported a program for, whose batch then acts like a file's. A module has
    none: it says itself what another batch gives, and that need not be what several calls would.
    """

    def __init__(self, name: str, traces: Sequence[Trace], fixed: Mapping[str, DeclaredShape] | None = None) -> None:
        self.name, self.traces, self.fixed = name, tuple(traces), dict(fixed or {})
        self.outputs = tuple(traces[0].outputs)

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return dict(self.traces[0].example)

    def fixed_shapes(self) -> dict[str, DeclaredShape]:
        return dict(self.fixed)

    def translate(self, builder: Builder) -> None:
        shapes = {name: tensor.shape for name, tensor in builder.inputs.items()}
        causes = []
        for trace in (*self._for_any_batch(shapes), *self.traces):
            if condition := trace.unmet({name: sizes.settled(shape) for name, shape in shapes.items()}):
                causes.append(f"its export holds only where {condition}; export it with an example of this shape")
                continue
            try:
                if builder.opened and trace is not self.traces[-1]:  # a failure would leave its conditions behind
                    _follow(trace, builder.blank(), shapes)
                return _follow(trace, builder, shapes)
            except SpecError as error:
                causes.append(str(error))
        if shapes == self.declared_shapes():
            raise ModelError(causes[0])
        listed = ", ".join(map(str, shapes.values()))
        raise SpecError(f"{self.name} cannot be compiled for inputs of shape {listed}: {causes[0]}")

    def _for_any_batch(self, shapes: Mapping[str, Shape]) -> Iterator[Trace]:
        """For an open batch: the trace for several images, let take one if the trace for that computes the same."""
        batched = [name for name, shape in shapes.items() if sizes.is_open(*shape[:1])]
        if len(self.traces) < 2 or not batched:
            return
        typical = {name: sizes.settled(shape) for name, shape in shapes.items()}
        one, several = (typical | {name: (batch, *typical[name][1:]) for name in batched} for batch in (1, 5))
        single, general = (next((t for t in self.traces if not t.unmet(each)), None) for each in (one, several))
        if not single or not general or single is general:
            return
        kept = [c for c in general.conditions if c.at(one)] + [c for c in single.conditions if c.at(several)]
        merged = replace(general, conditions=tuple(kept))
        with suppress(SpecError, ModelError):
            if same(*(optimize(TorchModel(self.name, [trace]).graph(one)) for trace in (single, merged))):
                yield merged


def _follow(trace: Trace, builder: Builder, shapes: Mapping[str, Shape]) -> None:
    scope = AtenScope(builder)
    values: dict[str, Any] = {**trace.constants, **builder.inputs}
    scope.label = "its export"
    for condition in trace.conditions if builder.opened else ():
        scope.require(condition.condition(shapes))

    def resolved(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(resolved, argument))
        if isinstance(argument, Formula):
            return argument.at(shapes)
        return values[argument.name] if isinstance(argument, Reference) else argument

    for call in trace.calls:
        try:
            with np.errstate(all="ignore"):
                keywords = {key: resolved(value) for key, value in call.keywords.items()}
                values[call.name] = _convert(scope, call, resolved(call.shape), resolved(call.arguments), keywords)
        except (ValueError, IndexError, ArithmeticError) as error:  # ours, and NumPy's on constants that do not fit
            raise SpecError(f"{call.operator} in {call.label!r}: {error}") from error
    builder.named.update({name: value for name, value in values.items() if isinstance(value, Tensor)})
    builder.named.update({name: scope.tensor(resolved(output)) for name, output in trace.outputs.items()})


def _convert(scope: AtenScope, call: Call, shape: Shape | None, arguments: tuple, keywords: dict[str, Any]) -> Any:
    scope.label, scope.operator = call.label, call.operator
    scope.shape, scope.dtype = shape or (), np.dtype(call.dtype)
    result = settled(CONVERTERS[call.operator](scope, *arguments, **keywords))
    if shape is None:
        return result
    result = scope.tensor(result) if isinstance(result, Sizes) else result
    if not scope.agree(result.shape, shape, "the result"):  # the module's later code may have relied on it
        raise SpecError(f"its result has shape {result.shape}, but was exported as {shape}")
    if isinstance(result, np.ndarray):
        return result.astype(scope.dtype, copy=False)
    counted = scope.opened and call.dtype == "float64"  # from sizes alone, or the example would have been refused
    if not counted and call.dtype not in ("float32", "bool") and not call.dtype == result.dtype == "int64":
        raise ModelError(f"it gives {call.dtype}; a computed tensor can only be float32 or bool, or hold indices")
    (scope.booleans.add if call.dtype == "bool" else scope.booleans.discard)(result)
    return result
