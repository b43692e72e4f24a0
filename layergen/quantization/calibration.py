"""Runs a model on samples, and notes the ranges and moments of the tensors that may become bytes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from layergen import api
from layergen.common.dtypes import DType
from layergen.errors import BuildError, SpecError
from layergen.graph import Graph, Source, Tensor
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape
from layergen.kernel import Kernel
from layergen.ops import Shape
from layergen.passes import optimize
from layergen.quantization.progress import counting
from layergen.quantization.samples import Sample, checked
from layergen.quantization.survey import Survey

WORK_PER_COMPILED_NODE = 4 * 10**9  # what NumPy gets through while one node is compiled


class Statistics(NamedTuple):
    """Of each channel, or of a whole tensor."""

    low: np.ndarray
    high: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    size: int

    @staticmethod
    def of(array: np.ndarray, axis: int | None) -> Statistics:
        rows = array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
        with np.errstate(all="ignore"):
            wide = rows.astype(np.float64)
            return Statistics(rows.min(1), rows.max(1), wide.sum(1), np.einsum("ci,ci->c", wide, wide), rows.shape[1])

    def joined(self, other: Statistics) -> Statistics:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Statistics(low, high, self.sums + other.sums, self.squares + other.squares, self.size + other.size)

    @property
    def mean(self) -> np.ndarray:
        return self.sums / self.size

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.squares / self.size - self.mean**2, 0)


class Calibration(NamedTuple):
    """`statistics` is by the keys of the survey's candidates, and of its layers for their images.

    Errors are measured on `sample`, the one that varies most, and `survey` is of its graph.
    """

    statistics: dict[Hashable, Statistics]
    survey: Survey
    sample: Sample


def calibrate(model: Model, samples: Any, layout: str) -> Calibration:
    statistics: dict[Hashable, Statistics] = {}
    watchers: dict[tuple[Shape, ...], _Watcher] = {}
    total, widest = length_hint(samples), -1.0
    for index, sample in enumerate(counting(checked(model, samples, layout), "Calibrating", total)):
        shapes = tuple(array.shape for array in sample.values())
        if shapes not in watchers:
            watchers = {shapes: _Watcher(_graph(model, sample, index))}  # each holds a copy of the weights
        for key, seen in watchers[shapes].observe(sample, total - index):
            statistics[key] = statistics[key].joined(seen) if key in statistics else seen
        if (spread := sum(array.std(dtype=np.float64) for array in sample.values())) > widest:
            widest, result = (
                spread,
                Calibration(statistics, watchers[shapes].survey, {n: a.copy() for n, a in sample.items()}),
            )
    return result


def values_in(graph: Graph, tensors: list[Tensor], sample: Sample) -> dict[Tensor, np.ndarray]:
    """By NumPy, in float32."""
    return dict(zip(tensors, _showing(graph, tensors).evaluate(list(sample.values()), np.float32)))


def _showing(graph: Graph, tensors: list[Tensor]) -> Graph:
    return replace(graph, outputs={str(index): tensor for index, tensor in enumerate(tensors)}).pruned()


def _graph(model: Model, sample: Sample, index: int) -> Graph:
    try:
        return optimize(model.graph({name: array.shape for name, array in sample.items()}))
    except SpecError as error:
        shapes = ", ".join(str(array.shape) for array in sample.values())
        raise SpecError(f"sample {index} has the shape {shapes}, which the model cannot take: {error}") from None


class _Watcher:
    """Runs one graph by NumPy, until compiling it would be quicker."""

    def __init__(self, graph: Graph) -> None:
        self.survey = survey = Survey(graph)
        self.watched: list[tuple[Hashable, Tensor, int | None]] = [
            (key, tensor, group.channel_axis(tensor))
            for key, group in survey.candidates().items()
            for tensor in group.sources
        ]
        self.watched += [(key, layer.inputs[0], 1) for layer, key in survey.layers.items()]
        self.tensors = list(dict.fromkeys(tensor for _, tensor, _ in self.watched))
        self.runs = 0
        self.kernel: Kernel | None = None
        self.may_compile = bool(self.tensors)

    def observe(self, sample: Sample, remaining: int) -> list[tuple[Hashable, Statistics]]:
        graph = self.survey.graph
        self.runs += 1
        if self.may_compile and max(self.runs, remaining) * graph.work > WORK_PER_COMPILED_NODE * len(graph.nodes):
            self.may_compile = False
            with suppress(BuildError):  # exporting needs no compiler, so neither does this
                self.kernel = api.compile(_Probe(_showing(graph, self.tensors)))
        if self.kernel:
            values = dict(zip(self.tensors, self.kernel.by_name(*sample.values()).values()))
        else:
            values = values_in(graph, self.tensors, sample)
        seen = {place: Statistics.of(values[place[0]], place[1]) for place in {each[1:] for each in self.watched}}
        return [(key, seen[tensor, axis]) for key, tensor, axis in self.watched]


@dataclass(eq=False)
class _Probe(Source):
    """A graph whose outputs are the tensors to be watched."""

    shown: Graph

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return {name: tensor.shape for name, tensor in self.shown.inputs.items()}

    def input_dtypes(self) -> dict[str, DType]:
        return {name: tensor.dtype for name, tensor in self.shown.inputs.items()}

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        return self.shown
