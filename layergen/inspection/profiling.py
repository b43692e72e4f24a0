"""Times the steps of a program as they run inside it, with the caches as the steps before leave them."""

from collections.abc import Sequence

import numpy as np

from layergen.inspection.timing import batches
from layergen.planning.choice import Choices
from layergen.program import Program
from layergen.runtime.build import compile_source
from layergen.runtime.compiler import find_compiler
from layergen.runtime.library import ffi
from layergen.runtime.runner import Runner, pack


class Profiler(Runner):
    """A build of the program that reads the clock after each step. `choices` replace the program's own."""

    def __init__(self, program: Program, choices: Choices | None = None) -> None:
        self.program = Program(
            program.graph,
            layout=program.layout,
            threads=program.threads,
            targets=program.targets,
            algorithm=program.algorithm,
            choices=program.choices if choices is None else choices,
            profile=True,
        )
        library, signature = compile_source(self.program.source, find_compiler()), self.program.signature
        super().__init__(library, signature, pack(library, signature, self.program.weights()), signature.threads)
        clocks = ffi.cast("double *", library.function(f"{signature.name}_seconds", 0))
        self._clocks = np.frombuffer(ffi.buffer(clocks, 8 * len(self.program.plan.steps)), np.float64)

    def step_times(self, inputs: Sequence[np.ndarray], seconds: float) -> np.ndarray:
        """A row for each batch of calls made in about that many seconds, and a column for each step."""
        results = self(*inputs)
        rows = []
        for calls, _ in batches(lambda: self(*inputs, out=results), seconds):
            rows.append(self._clocks / calls)
            self._clocks.fill(0)
        return np.array(rows[1:])  # the first has the warming up in it
