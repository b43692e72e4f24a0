"""Compares a kernel with the NumPy reference, by the documented accuracy rules."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from layergen import ops
from layergen.checking import trials
from layergen.checking.diagnosis import Results, compare_steps, diagnosis
from layergen.checking.rounding import expected_of_model, expected_of_quantised, is_quantised
from layergen.common import progress
from layergen.common.shapes import from_nchw
from layergen.driver.request import Request
from layergen.errors import CheckError
from layergen.graph.accuracy import Expected, expected_of_layers
from layergen.jit.build import Jit


class Runner(Protocol):
    def by_name(self, *inputs: Any) -> dict[str, np.ndarray]: ...


def check(
    request: Request, run: Runner, jit: Jit | None, inputs: Sequence[np.ndarray], *, made_up: bool
) -> dict[str, float]:
    """Each output's worst relative error. Raises `CheckError` if one is more than is allowed.

    `run` computes the request, and `jit` builds it again to find a layer that is at fault.
    """
    with progress.working("Checking against NumPy"):
        results = run.by_name(*inputs)
        try:
            errors = _compare(request, inputs, results)
        except CheckError as failure:
            if request.layer or not jit:
                raise
            if not is_quantised(request.graph()):
                raise CheckError(diagnosis(request, jit, inputs, results, failure)) from None
            compare_steps(request, jit, inputs)
            errors = _compare(request, inputs, results, spreading=True)
        _check_images_apart(request, run, inputs, results)
        if made_up and request.layer:
            for kind, awkward in trials.awkward_inputs(inputs, -1 if request.options.layout == "NHWC" else 1):
                try:
                    _compare(request, awkward, run.by_name(*awkward))
                except CheckError as failure:
                    raise CheckError(f"on an input with {kind}, {failure}") from None
    return errors


def expected_of(request: Request, inputs: Sequence[np.ndarray], *, spreading: bool = True) -> list[Expected]:
    """Each output with its bounds: a layer's, or a model's. `spreading` allows for quantised steps that differ."""
    graph, arrays, precision = request.graph(), request.in_nchw(inputs), request.options.precision
    if request.layer:
        outputs = list(expected_of_layers(graph, arrays, precision).values())
    else:
        rule = expected_of_quantised if spreading and is_quantised(graph) else expected_of_model
        outputs = rule(graph, arrays, precision)
    return [each.rearranged(ops.Transpose(from_nchw(each.value.ndim, request.options.layout))) for each in outputs]


def _compare(
    request: Request, inputs: Sequence[np.ndarray], results: Results, spreading: bool = False
) -> dict[str, float]:
    bounds = expected_of(request, inputs, spreading=spreading)
    return {name: each.compare(name, y) for (name, y), each in zip(results.items(), bounds)}


def _check_images_apart(request: Request, run: Runner, inputs: Sequence[np.ndarray], results: Results) -> None:
    batch = inputs[0].shape[:1] if inputs else ()
    if batch <= (1,):
        return
    changed = trials.with_other_images_changed(inputs)
    for index, (name, result) in enumerate(run.by_name(*changed).items()):
        if result.shape[:1] == batch and not np.array_equal(result[-1], results[name][-1], equal_nan=True):
            before, after = (request.evaluate(arrays)[index][-1] for arrays in (inputs, changed))
            if np.array_equal(before, after, equal_nan=True):  # otherwise the model itself mixes its images
                raise CheckError(f"{name!r} differs for the last image when only the others of its batch change")
