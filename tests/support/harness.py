"""Runs the C of a graph, or of single schedules, on fenced and poisoned buffers, and compares it with NumPy.

    @every_target
    def test_pools(target):
        builder = Builder()
        cases = {f"size {n}": builder.apply(op, builder.input(f"x{n}", (1, 3, n, n))) for n in range(2, 9)}
        check(builder.finish(cases), target=target, layout="NHWC")

Compiling is the cost, so put many cases in one graph. Arrays here are NCHW, whatever the program's layout.
`check_schedules` takes schedules that no plan need choose, on any strides.
"""

import os
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from executables import executable, resolved, toolchain
from named_targets import TARGETS
from strided import UNTOUCHED, Strided, small_integers
from words import with_words

from layergen.codegen.steps import render_sections
from layergen.common.options import Options
from layergen.common.shapes import CHANNELS_LAST
from layergen.driver.program import Program
from layergen.errors import CheckError
from layergen.graph.accuracy import Expected, expected_of_layers
from layergen.kernels import Problem, algorithms

every_target = pytest.mark.parametrize("target", list(TARGETS))
every_layout = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
every_compiler = pytest.mark.parametrize("compiler", ["gcc", "clang"])

MAIN = Path(__file__).with_name("fenced_main.c")
SIDES = "start", "end"


def check(graph, inputs=None, *, exact=False, **options):
    """Runs the graph, on normal data unless given inputs, and asserts that it is right. Options are those of `run`."""
    inputs = random_inputs(graph) if inputs is None else inputs
    first, *others = run(graph, inputs, **options).values()
    assert_accurate(graph, inputs, first, exact=exact, precision=options.get("precision", "float32"))
    for other in others:
        _assert_same(first, other, "the number of threads")
    return first


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, tensor.shape, tensor.dtype) for tensor in graph.inputs.values()]


def random_array(rng, shape, dtype):
    """Normal floats, or integers from the type's whole range."""
    if not dtype.whole:
        return rng.standard_normal(shape, np.float32).astype(dtype.value)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype.value).min, np.iinfo(dtype.value).max)
    return rng.integers(low, high, shape, dtype.value, endpoint=True)


def run(what, inputs, **options):
    """{thread count: {name: output}}. Options are those of `built`."""
    with built(what, **options) as call:
        return call(inputs)


@contextmanager
def built(what, *, target="native", threads=(1, 3), compiler="cc", sanitize=False, choices=None, **options):
    """Builds a Program, or a Graph with these options, such as `layout`, to run on any number of inputs."""
    if not isinstance(what, Program):
        what = Program.of(what, [resolved(target)], max(threads), Options(**options), choices=choices or {})
    toolchain(what.targets[0], compiler, sanitize)  # skips before any work is done
    signature = what.signature
    ports = signature.inputs + signature.outputs
    arguments = ", ".join(f"ports[{index}]" for index in range(len(ports)))
    calls = f"""
        int {signature.name}_pack(const void *, void *);
        int {signature.name}_run(const void *, {"void *, " * len(ports)}void *, int);
        int fenced_pack(const float *weights, void *packed) {{ return {signature.name}_pack(weights, packed); }}
        int fenced_run(const void *packed, void *const *ports, void *workspace, int threads)
        {{
            return {signature.name}_run(packed, {arguments}, workspace, threads);
        }}
    """
    port_bytes = [np.dtype(port.dtype).itemsize * prod(port.shape) for port in ports]
    memory = what.weights().nbytes, signature.packed_bytes, signature.arena_bytes, signature.scratch_bytes
    sources = {"program.c": what.source, "calls.c": calls + _sizes(len(signature.inputs), port_bytes, *memory)}

    def run_on(inputs):
        arrays = [what.weights(), *(_to_layout(array, what.options.layout) for array in _typed(what.graph, inputs))]
        assert [array.shape for array in arrays[1:]] == [port.shape for port in what.signature.inputs]
        sent = b"".join(array.tobytes() for array in arrays)
        at_start, at_end = (_outputs(call(sent, side, *map(str, threads)), what, threads) for side in SIDES)
        for count in threads:
            _assert_same(at_start[count], at_end[count], "where the buffers lie, or what the workspace held")
        return at_end

    with executable(sources, what.targets[0], compiler, sanitize=sanitize, openmp=max(threads) > 1, main=MAIN) as call:
        yield run_on


def every_schedule(op, inputs, outputs, target, band_rows=0, precision="float32"):
    problem = Problem(op, tuple(inputs), tuple(outputs), resolved(target), band_rows=band_rows, precision=precision)
    return [schedule for each in algorithms() if each.takes(problem) for schedule in each.candidates(problem)]


def check_schedules(schedules, values=small_integers, **tolerance):
    """Compares each schedule with its reference: exactly, unless a tolerance is given."""
    rng, steps, compiler = np.random.default_rng(0), [], os.environ.get("CC", "cc")
    for schedule in schedules:
        inputs = [Strided(view) for view in schedule.problem.inputs]
        outputs = [Strided(view, dtype) for view, dtype in zip(schedule.problem.outputs, schedule.op.dtypes)]
        for tensor, view in zip(inputs, schedule.problem.inputs):
            tensor.buffer[tensor.cells] = values(rng, view.shape)
        steps.append(SimpleNamespace(schedule=schedule, inputs=inputs, outputs=outputs))
    source, flags = with_words(schedules[0].target, _steps_program(steps))
    sent = b"".join(tensor.buffer.tobytes() for step in steps for tensor in step.inputs)
    with executable({"steps.c": source}, schedules[0].target, compiler, flags=flags, main=MAIN) as call:
        for side in SIDES:
            received = np.frombuffer(call(sent, side, "1"), np.float32)
            for step in steps:
                received = _compare_step(step, received, tolerance or {"rtol": 0})


def assert_accurate(graph, inputs, outputs, *, exact=False, precision="float32"):
    """Holds each output to the documented rule that fits what computes it, or with `exact` to equality."""
    failures, arrays = [], _typed(graph, inputs)
    for name, expected in expected_of_layers(graph, arrays, precision).items():
        try:
            (Expected(expected.value) if exact else expected).compare(name, outputs[name])
        except CheckError as failure:
            nodes = replace(graph, outputs={name: graph.outputs[name]}).pruned().nodes
            steps = (f"\n    {node.op} of {[source.shape for source in node.inputs]}"[:400] for node in nodes[-4:])
            failures.append(f"{failure}{''.join(steps)}")
    assert not failures, f"{len(failures)} of {len(graph.outputs)} outputs are wrong:\n" + "\n".join(failures[:8])


def _typed(graph, inputs):
    return [np.asarray(array, tensor.dtype.value) for tensor, array in zip(graph.inputs.values(), inputs, strict=True)]


def _to_layout(array, layout):
    return array.transpose(CHANNELS_LAST) if layout == "NHWC" and array.ndim == 4 else array


def _outputs(received, program, threads):
    results, start = {count: {} for count in threads}, 0
    for count in threads:
        for port in program.signature.outputs:
            array = np.frombuffer(received, port.dtype, prod(port.shape), start).reshape(port.shape)
            start += array.nbytes
            channels_last = program.options.layout == "NHWC" and array.ndim == 4
            results[count][port.name] = array.transpose(np.argsort(CHANNELS_LAST)) if channels_last else array
    return results


def _assert_same(outputs, others, difference):
    for name, array in outputs.items():
        np.testing.assert_array_equal(others[name], array, err_msg=f"{name!r} depends on {difference}")


def _sizes(inputs, port_bytes, weights=0, packed=0, arena=0, scratch=0, measuring=""):
    """The C that describes a program's memory to fenced_main.c."""
    return f"""
        #include <stddef.h>
        const int input_count = {inputs}, port_count = {len(port_bytes)};
        size_t port_bytes[] = {{{", ".join(map(str, port_bytes))}}};
        size_t weight_bytes = {weights}, packed_bytes = {packed};
        size_t arena_bytes = {arena}, scratch_bytes = {scratch};
        void fenced_measure(void) {{ {measuring} }}
    """


def _steps_program(steps):
    """Runs each step in three calls, last units first. It names the step first, in case that crashes."""
    sections = render_sections([SimpleNamespace(steps=steps)])
    inputs = [tensor for step in steps for tensor in step.inputs]
    ports = inputs + [tensor for step in steps for tensor in step.outputs]
    scratch, lines = max(-(-step.schedule.scratch_bytes // 64) for step in steps) * 64, []
    for step in steps:
        name, units = sections[step.schedule].name, step.schedule.units
        arguments = [f"(void *)((float *)ports[{ports.index(t)}] + {t.origin})" for t in step.inputs + step.outputs]
        if step.schedule.scratch_bytes:  # the workspace has room to be aligned
            arguments.append("(void *)(((uintptr_t)workspace + 63) / 64 * 64)")
        lines += [
            f'fputs("{name}\\n", stderr);',
            "for (volatile ptrdiff_t part = 3; part > 0; part--)",
            f"    {name}({', '.join(arguments)}, (range){{{units} * (part - 1) / 3, {units} * part / 3}});",
        ]
    calls = "\n            ".join(lines)
    return f"""{"".join(section.text for section in sections.values())}
        {_sizes(len(inputs), [tensor.buffer.nbytes for tensor in ports], arena=scratch + 64)}
        int fenced_pack(const float *weights, void *packed) {{ return !weights || !packed; }}
        int fenced_run(const void *packed, void *const *ports, void *workspace, int threads)
        {{
            for (int port = input_count; port < port_count; port++)
                for (size_t i = 0; i < port_bytes[port] / sizeof(float); i++)
                    ((float *)ports[port])[i] = {UNTOUCHED}f;
            {calls}
            return !packed || !workspace || !threads;
        }}
    """


def _compare_step(step, received, tolerance):
    with np.errstate(all="ignore"):
        references = step.schedule.op.evaluate(*(t.values(t.buffer).astype(np.float64) for t in step.inputs))
    for tensor, reference in zip(step.outputs, references):
        buffer, received = received[: tensor.buffer.size].copy(), received[tensor.buffer.size :]
        if getattr(step.schedule.op, "accumulate", False):
            reference = reference + UNTOUCHED
        np.testing.assert_allclose(tensor.values(buffer), reference, err_msg=str(step.schedule)[:1500], **tolerance)
        buffer[tensor.cells] = UNTOUCHED
        assert (buffer == UNTOUCHED).all(), f"{step.schedule} wrote between its elements"
    return received
