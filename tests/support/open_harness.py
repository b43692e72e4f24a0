"""Runs one program at many sizes, on fenced buffers, and compares it with NumPy on a graph built for each.

def pool(n, h, w):
    builder = Builder()
    return builder.finish({"y": builder.apply(op, builder.input("x", (n, 3, h, w)))})

check_open(pool, typical=(1, 20, 20), sizes=[(1, 3, 3), (2, 17, 40)], target=target)
"""

from types import SimpleNamespace

import harness
import numpy as np
from executables import executable, resolved, toolchain

from layergen.codegen.open_sizes import spelled
from layergen.common.limits import MAX_IMAGE_SIDE
from layergen.common.options import Options
from layergen.common.shapes import in_layout
from layergen.common.signature import Port
from layergen.common.sizes import open_size
from layergen.driver.program import Program


def open_program(build, typical, *, target="native", threads=3, **options):
    axes = [open_size(f"axis{index}", size, MAX_IMAGE_SIDE) for index, size in enumerate(typical)]
    return Program.of(build(*axes), [resolved(target)], threads, Options(**options))


def check_open(
    build,
    typical,
    sizes,
    *,
    program=None,
    inputs=harness.random_inputs,
    exact=False,
    threads=(1, 3),
    compiler="cc",
    sanitize=False,
    **options,
):
    """`build` takes the open axes, or numbers, and gives the same graph each time. Options are `open_program`'s."""
    program = program or open_program(build, typical, threads=max(threads), **options)
    target, layout = program.targets[0], program.options.layout
    toolchain(target, compiler, sanitize)
    sources = {"program.c": program.source + _calls(program)}
    with executable(sources, target, compiler, sanitize=sanitize, openmp=max(threads) > 1, main=harness.MAIN) as call:
        for axes in sizes:
            graph = build(*axes)
            given = inputs(graph)
            arrays = [harness._to_layout(array, layout) for array in harness._typed(graph, given)]
            ports = [Port(name, in_layout(y.shape, layout), y.dtype) for name, y in graph.outputs.items()]
            shapes = np.array([size for each in (*arrays, *ports) for size in each.shape], np.int64)
            sent = b"".join(array.tobytes() for array in (shapes, program.weights(), *arrays))
            fixed = SimpleNamespace(signature=SimpleNamespace(outputs=ports), options=program.options)
            runs = (harness._outputs(call(sent, side, *map(str, threads)), fixed, threads) for side in harness.SIDES)
            try:
                first, *others = (outputs for run in runs for outputs in run.values())
                harness.assert_accurate(graph, given, first, exact=exact, precision=program.options.precision)
                np.testing.assert_equal(others, [first] * len(others))
            except AssertionError as failure:
                failure.add_note(f"at the sizes {axes}")
                raise
    return program


def _calls(program):
    """Shapes come first on stdin: the inputs', and then those that the outputs should get."""
    name, ports = program.name, program.interface.arguments
    reading = ""
    for index, port in enumerate(ports):
        elements = f"next_shape(measured[1].{port.name}, {len(port.port.shape)}, {port.written:d})"
        reading += "measure();" * (index == len(program.graph.inputs))
        reading += f"port_bytes[{index}] = {port.port.dtype.size} * {elements};"
    arguments = ", ".join(f"ports[{index}]" for index in range(len(ports)))
    memory = program.weights().nbytes, program.signature.packed_bytes
    return f"""
        #include <stdio.h>
        #include <stdlib.h>
        static {name}_sizes measured[9]; /* for each number of threads */
        static size_t next_shape(ptrdiff_t *shape, int rank, int known)
        {{
            size_t elements = 1;
            for (int axis = 0; axis < rank; axis++) {{
                int64_t size;
                if (!fread(&size, 8, 1, stdin) || (known && shape[axis] != size))
                    fputs("an output's shape is wrong", stderr), exit(1);
                elements *= shape[axis] = size;
            }}
            return elements;
        }}
        static void measure(void)
        {{
            for (int threads = 8; threads; threads--) {{
                measured[threads] = measured[1];
                const {name}_misfit *misfit = &measured[threads].misfit;
                if ({name}_measure(measured + threads, threads))
                    fprintf(stderr, "%s: %s is %g", misfit->layer, misfit->subject, misfit->found), exit(1);
                measured[threads].threads = threads; /* however little work there is */
            }}
        }}
        {harness._sizes(len(program.graph.inputs), [0] * len(ports), *memory, measuring=reading + _workspace(program))}
        int fenced_pack(const float *weights, void *packed) {{ return {name}_pack(weights, packed); }}
        int fenced_run(const void *packed, void *const *ports, void *workspace, int threads)
        {{
            return {name}_run(packed, measured + threads, {arguments}, workspace, threads);
        }}
    """


def _workspace(program):
    with program.interface.table.in_use():
        scratch = spelled(program.plan.open_scratch_bytes)
    return f"""
        const ptrdiff_t *dims = measured[1].dims;
        (void)dims;
        scratch_bytes = {scratch}, arena_bytes = measured[1].workspace_bytes - scratch_bytes;
    """
