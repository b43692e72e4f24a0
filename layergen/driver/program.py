"""The compiler's driver: graph -> passes -> plans -> C.

A warm cache needs only the optimised graph, so all else is imported when it is first used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from layergen.common import notebook
from layergen.common.dtypes import DType
from layergen.common.options import Options
from layergen.common.shapes import as_declared, in_layout
from layergen.common.signature import ACCOUNT_BYTES, ALIGNMENT, Port, Signature
from layergen.common.sizes import is_open
from layergen.driver.backend import Backend, backend_of
from layergen.errors import SpecError
from layergen.graph import Graph, Tensor
from layergen.passes import optimize
from layergen.passes.roughening import roughen
from layergen.targets import Target

if TYPE_CHECKING:
    from layergen.codegen.interface import Interface, Shipping
    from layergen.planning.choice import Choices
    from layergen.planning.plan import Plan


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Graphs as C. The fields determine that C, and each part of it is worked out when it is first asked for."""

    graphs: Mapping[str, Graph]  # optimised; "run" becomes NAME_run, and so on
    targets: Sequence[Target]  # best first
    threads: int
    options: Options = field(default_factory=Options)
    name: str = "kernel"
    choices: Choices = field(default_factory=dict)
    strict: bool = False  # refuses an `options.algorithm` that no step can use
    profile: bool = False  # reads the clock after each step
    shipping: Shipping | None = None  # makes it an export

    @staticmethod
    def of(graph: Graph, *fields: Any, backward: bool = False, **named: Any) -> Program:
        """For a graph as written. Pooling's "backward" adds to dx; "gradient", which exports lack, overwrites it."""
        graphs = {"run": optimize(graph)}
        if backward:
            from layergen.graph.gradient import gradient

            graphs["backward"] = gradient(graphs["run"], accumulate=True)
            indices, last = graphs["backward"].inputs.get("indices"), [*graphs["run"].outputs.values()][-1]
            if indices and indices.shape != last.shape and is_open(*indices.shape):  # NAME_measure would not give it
                raise SpecError("return_indices is False; expected True for antialiasing's backward pass at open sizes")
            if not named.get("shipping"):
                graphs["gradient"] = gradient(graphs["run"], accumulate=False)
        program = Program(graphs, *fields, **named)
        if program.options.precision == "float32":
            return program
        return replace(program, graphs=graphs | {"run": roughen(graphs["run"])})

    @property
    def graph(self) -> Graph:
        return self.graphs["run"]

    @property
    def is_open(self) -> bool:
        return any(is_open(*tensor.shape) for tensor in self.graph.inputs.values())

    @property
    def backend(self) -> Backend:
        return backend_of(self.targets[0])

    @cached_property
    def plans(self) -> list[dict[str, Plan]]:
        """For each target, the plan of each graph."""
        from layergen.planning.display import PrintablePlan
        from layergen.planning.gradient import plan_gradient
        from layergen.planning.plan import make_plan

        plans = []
        for target in self.targets:
            run = make_plan(self.graph, target, self.threads, self.options, self.choices, self.backend.algorithms())
            backward = {name: plan_gradient(graph, run.chooser) for name, graph in self.graphs.items() if name != "run"}
            plans.append({"run": PrintablePlan(run.stages, run.chooser), **backward})
        algorithm = self.options.algorithm
        if self.strict and algorithm and all(step.schedule.family != algorithm for step in plans[0]["run"].steps):
            raise SpecError(f"algorithm is {algorithm!r}, which does not fit this layer; expected None or 'direct'")
        return plans

    @property
    def plan(self) -> Plan:
        return self.plans[0]["run"]

    def __repr__(self) -> str:
        targets = ", ".join(target.name for target in self.targets)
        return f"<Program {self.name!r} for {targets}{self.options.precision_note}: see .source and .plan>"

    def _repr_html_(self) -> str:
        return notebook.paragraph(repr(self)) + self.plan._repr_html_()  # type: ignore[attr-defined]

    def weights(self) -> np.ndarray:
        """The bytes that NAME_pack takes."""
        weights = np.zeros(self.graph.weight_bytes, np.uint8)
        for tensor, start in self.graph.weight_offsets().items():
            np.ndarray(tensor.shape, tensor.dtype.value, weights, start)[...] = tensor.data
        return weights

    @cached_property
    def signature(self) -> Signature:
        plans = [plan for routines in self.plans for plan in routines.values()]
        packed_bytes = max(plan.packed_bytes for plan in plans)
        return Signature(
            self.name,
            inputs=self._ports(self.graph.inputs),
            outputs=self._ports(self.graph.outputs),
            weight_floats=self.graph.weight_bytes // DType.FLOAT32.size,
            packed_bytes=packed_bytes and packed_bytes + ALIGNMENT,
            arena_bytes=max(plan.arena_bytes for plan in plans) + ACCOUNT_BYTES + ALIGNMENT,
            scratch_bytes=max(plan.scratch_bytes for plan in plans),
            threads=self.threads if self.is_open else self.plan.threads,  # NAME_measure caps them for each size
        )

    @cached_property
    def interface(self) -> Interface:
        from layergen.codegen.interface import Interface

        return Interface(self.graph, self.signature, self.options, self.shipping)

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of NAME.h, NAME.c, and each target's NAME_<target>.c and NAME_<target>.h."""
        return self.backend.render(self.interface, self.plans, self.profile)

    @cached_property
    def source(self) -> str:
        """The files as one translation unit. That has room for one target, since all use the same words."""
        from layergen.codegen.files import join_files

        (target,) = self.targets
        return notebook.CSource(join_files(self.files, [f"{self.name}_{target.name}.c", f"{self.name}.c"]))

    @property
    def backward_signature(self) -> Signature | None:
        """Its outputs are what the backward pass reads, whether or not the forward pass returns indices."""
        if "backward" not in self.graphs:
            return None
        reads = {name: tensor for name, tensor in self.graphs["backward"].inputs.items() if name != "dx"}
        return replace(self.signature, outputs=self._ports(reads))

    def _ports(self, tensors: dict[str, Tensor]) -> tuple[Port, ...]:
        layout = self.options.layout
        return tuple(Port(name, as_declared(in_layout(t.shape, layout)), t.dtype) for name, t in tensors.items())
