"""A model read from ONNX."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from layergen.common.dtypes import DType
from layergen.errors import ModelError, SpecError
from layergen.formats import ultralytics
from layergen.formats.onnx.element_types import storage_of
from layergen.formats.onnx.network import Network
from layergen.formats.onnx.scope import Scope
from layergen.formats.onnx.shape_arithmetic import Sizes
from layergen.formats.onnx.support import PORT_TYPES, require_supported
from layergen.formats.onnx.suppression import find_suppression
from layergen.formats.onnx.translation import Translation, usable_tensors
from layergen.formats.refusal import advice, summary
from layergen.graph import Builder, Tensor
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape


class OnnxModel(Model):
    """Holds only what `outputs` need. By default an Ultralytics export ends before its `suppression`."""

    def __init__(self, path: Path, network: Network, outputs: Sequence[str] | None = None) -> None:
        self.name = path.stem
        self.metadata = network.metadata
        self.suppression = find_suppression(network.body) if ultralytics.is_export(self.metadata) else None
        usual = self.suppression.outputs if self.suppression else network.body.outputs
        body = network.body.pruned(usual if outputs is None else _known(outputs, network))
        self.network = replace(network, body=body.with_distinct_outputs())
        self.outputs = self.network.body.outputs
        require_supported(path, self.network)

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return dict(self.network.inputs)

    def axis_names(self) -> dict[str, tuple[str, ...]]:
        return {name: self.network.axis_names[name] for name in self.network.inputs}

    def input_dtypes(self) -> dict[str, DType]:
        return {name: PORT_TYPES.get(self.network.types[name], DType.FLOAT32) for name in self.network.inputs}

    def translate(self, builder: Builder) -> None:
        shapes = {name: tensor.shape for name, tensor in builder.inputs.items()}
        for name, shape in shapes.items():
            if (fixed := self.network.inputs[name]) and any(fixed) and len(fixed) != len(shape):
                raise SpecError(f"the shape of {name} is {shape}; expected {len(fixed)} axes, as in {fixed}")
        scope = Scope(builder, self.network.opset)
        translation = Translation(scope)
        values: dict[str, Any] = {n: scope.stored(x, storage_of(np.dtype(x.dtype))) for n, x in builder.inputs.items()}
        translation.types.noted(list(values), list(values.values()))
        translation.run(self.network.body, values)
        if translation.failures:
            unsupported = any(isinstance(error, ModelError) for _, error in translation.failures)
            misfit = shapes != self.network.inputs and not unsupported
            heading = f"{self.name} cannot be compiled for inputs of shape {', '.join(map(str, shapes.values()))}"
            message = f"{heading}:{summary(node.locate(error) for node, error in translation.failures)}"
            usable = usable_tensors(self.network.body, values)
            raise SpecError(message) if misfit else ModelError(message + advice(usable), usable_outputs=usable)
        builder.named.update({name: value for name, value in values.items() if isinstance(value, Tensor)})
        for name in self.outputs:
            builder.named[name] = self._output(scope, name, values[name])

    def _output(self, scope: Scope, name: str, value: Any) -> Tensor:
        value = scope.tensor(value) if isinstance(value, Sizes) else value
        if isinstance(value, np.ndarray) and value.size and value.dtype.name in list(DType):
            value = scope.constant(np.asarray(value, order="C"), DType(value.dtype.name))
        if not isinstance(value, Tensor):
            raise ModelError(f"output {name!r} of {self.name} is empty, or is not a tensor of {', '.join(DType)}")
        halved = self.network.types.get(name.rsplit("#", 1)[0], self.network.types.get(name)) == "float16"
        return scope.stored(value, PORT_TYPES["float16"]) if halved else value


def _known(outputs: Sequence[str], network: Network) -> tuple[str, ...]:
    if not outputs:
        raise ModelError("outputs is empty; expected at least one name")
    names = {*network.inputs, *network.body.constants, *(name for node in network.body.nodes for name in node.outputs)}
    for name in outputs:
        if not name or name not in names:
            similar = get_close_matches(str(name), names) or network.body.outputs
            raise ModelError(f"the model has no tensor named {name!r}; it has {', '.join(map(repr, similar))}, ...")
    return tuple(outputs)
