"""Puts a scheme's layers in place of those of an optimised graph. The passes fuse what this spells out."""

import numpy as np

from layergen import ops
from layergen.common.dtypes import DType
from layergen.graph import Builder, Graph, Node, Tensor, quantized
from layergen.ops import Expr, X, Y, call
from layergen.passes.selection import on_codes
from layergen.quantization.choice import Scheme
from layergen.quantization.scales import Grid
from layergen.quantization.survey import Group, Survey, is_link


def rewritten(graph: Graph, scheme: Scheme) -> Graph:
    return _Rewrite(Survey(graph), scheme).finish()


class _Rewrite:
    """A group is stored as bytes if all of its readers take them. Otherwise each layer quantises its own image."""

    def __init__(self, survey: Survey, scheme: Scheme) -> None:
        self.survey, self.scheme, self.builder = survey, scheme, Builder()
        self.layers = {node: scheme.layers[key] for node, key in survey.layers.items() if key in scheme.layers}
        self.grids: dict[Tensor, Grid] = {}
        for place, group in survey.candidates().items():
            if (grid := scheme.stored.get(place)) and self._takes_bytes(group, grid):
                self.grids.update(dict.fromkeys(group.tensors, grid))
        self.floats: dict[Tensor, Tensor] = {}
        self.codes: dict[tuple[Tensor, int], Tensor] = {}  # by the tensor, and the identity of its grid

    def finish(self) -> Graph:
        graph = self.survey.graph
        self.builder.inputs = graph.inputs
        self.builder.inherit(graph)
        for node in graph.nodes:
            self.builder.label = node.label
            self._visit(node)
        self.builder.named = {name: self._float(tensor) for name, tensor in graph.named.items()}
        return self.builder.finish({name: self._float(tensor) for name, tensor in graph.outputs.items()})

    def _takes_bytes(self, group: Group, grid: Grid) -> bool:
        if group.returned or (len(grid.scale) > 1 and group.channel_axis(group.tensors[0]) is None):
            return False
        multiplied = all(layer in self.layers and self.layers[layer].image is grid for layer in group.layers)
        return multiplied and all(
            node in self.layers or isinstance(node.op, ops.Elementwise) or node.op == ops.Reduce("mean", (2, 3))
            for node in group.readers
        )

    def _float(self, tensor: Tensor) -> Tensor:
        return self.floats.get(tensor, tensor)

    def _visit(self, node: Node) -> None:
        output = node.outputs[0]
        grid = self.grids.get(output)
        if grid and is_link(node):
            op = on_codes(node.op, lambda zero: grid.zero_point)
            assert op
            codes = self.builder.apply(op, *(self._codes(tensor, grid) for tensor in node.inputs))
        else:
            self._compute(node, grid)
            if not grid:
                return
            codes = self._codes(output, grid)
        self.codes[output, id(grid)] = codes
        coding = quantized.Coding(self._lined_up(grid.scale, output), grid.zero_point)
        self.floats[output] = quantized.dequantize(self.builder, codes, coding)

    def _compute(self, node: Node, grid: Grid | None) -> None:
        inputs, output = list(map(self._float, node.inputs)), node.outputs[0]
        if not (layer := self.layers.get(node)):
            self.floats.update(zip(node.outputs, self.builder.add(node.op, *inputs, dtype=output.dtype)))
            return
        assert isinstance(node.op, ops.Conv)
        op, bias = layer.operands(node)
        constants = self.builder.constant(layer.codes, DType.INT8), *map(self.builder.constant, (bias, layer.scale))
        sums = self.builder.apply(op, self._codes(node.inputs[0], layer.image), *constants)
        if grid and (before := self.scheme.sums.get(self.survey.layers[node])):
            coding = quantized.Coding(*before)
            sums = quantized.dequantize(self.builder, quantized.quantize(self.builder, sums, coding), coding)
        epilogue = _unclipped(node.op.epilogue, grid) if grid else node.op.epilogue
        self.floats[output] = self.builder.map(epilogue, sums, *inputs[node.op.first_extra :], dtype=output.dtype)

    def _codes(self, tensor: Tensor, grid: Grid) -> Tensor:
        if (tensor, id(grid)) not in self.codes:
            factor = self.builder.constant(self._lined_up(1 / grid.scale, tensor))
            code = call("to_byte", X * Y + grid.zero_point if grid.zero_point else X * Y)
            self.codes[tensor, id(grid)] = self.builder.map(code, self._float(tensor), factor, dtype=DType.UINT8)
        return self.codes[tensor, id(grid)]

    def _lined_up(self, values: np.ndarray, tensor: Tensor) -> np.ndarray:
        if len(values) == 1:
            return values.reshape(())
        axis = self.survey.groups[tensor].channel_axis(tensor) if tensor in self.grids else 1
        assert axis is not None
        return values.reshape(-1, *[1] * (len(tensor.shape) - 1 - axis))


def _unclipped(epilogue: Expr, grid: Grid) -> Expr:
    """Without a last ReLU or clamp that storing bytes does anyway."""
    match epilogue:
        case Expr("relu", (inner,)) if grid.zero_point == 0:
            return inner
        case Expr("clamp", (inner, Expr("const", _, 0), Expr("const", _, high))):
            if grid.zero_point == 0 and 254.9 * grid.scale.max() <= high:
                return inner
    return epilogue
