"""The compiler's driver: graph -> passes -> plans -> C."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from layergen.codegen.environment import offset, render
from layergen.codegen.steps import Calls, render_sections
from layergen.codegen.vocabulary import render_vocabulary
from layergen.errors import SpecError
from layergen.graph import Graph, Tensor
from layergen.kernels.view import CHANNELS_LAST
from layergen.passes import optimize
from layergen.planning.choice import Choices
from layergen.planning.plan import Plan, make_plan
from layergen.signature import ALIGNMENT, Port, Signature
from layergen.targets import Target


class Program:
    """A graph as C, for one or more targets. Each part is worked out when it is first asked for."""

    def __init__(
        self,
        graph: Graph,
        *,
        name: str = "kernel",
        layout: str = "NCHW",
        threads: int,
        targets: Sequence[Target],
        algorithm: str | None = None,
        strict: bool = False,
        backward: bool = False,
        choices: Choices | None = None,
        profile: bool = False,
    ) -> None:
        self.graph = optimize(graph)
        self.name, self.layout, self.threads, self.targets = name, layout, threads, tuple(targets)
        self.algorithm, self.strict, self.choices = algorithm, strict, choices
        self.backward, self.profile = backward, profile

    @cached_property
    def plans(self) -> list[Plan]:
        plans = [
            make_plan(
                self.graph,
                target,
                layout=self.layout,
                threads=self.threads,
                algorithm=self.algorithm,
                choices=self.choices,
            )
            for target in self.targets
        ]
        if self.strict and self.algorithm and all(step.kernel.family != self.algorithm for step in plans[0].steps):
            raise SpecError(
                f"algorithm is {self.algorithm!r}, which does not fit this layer; expected None or 'direct'"
            )
        return plans

    @property
    def plan(self) -> Plan:
        return self.plans[0]

    def weights(self) -> np.ndarray:
        """What NAME_pack takes."""
        arrays = [tensor.data.reshape(-1) for tensor in self.graph.constants() if tensor.data is not None]
        return np.concatenate([np.empty(0, np.float32), *arrays])

    @cached_property
    def signature(self) -> Signature:
        packed_bytes = max(plan.packed_bytes for plan in self.plans)
        return Signature(
            self.name,
            inputs=self._ports(self.graph.inputs),
            outputs=self._ports(self.graph.outputs),
            weight_floats=sum(tensor.size for tensor in self.graph.constants()),
            packed_bytes=packed_bytes and packed_bytes + ALIGNMENT,
            arena_bytes=max(plan.arena_bytes for plan in self.plans) + ALIGNMENT,
            scratch_bytes=max(plan.scratch_bytes for plan in self.plans),
            threads=self.plan.threads,
        )

    def _ports(self, tensors: dict[str, Tensor]) -> tuple[Port, ...]:
        ports = []
        for name, tensor in tensors.items():
            channels_last = self.layout == "NHWC" and len(tensor.shape) == 4
            shape = tuple(tensor.shape[axis] for axis in CHANNELS_LAST) if channels_last else tensor.shape
            ports.append(Port(name, shape, tensor.dtype))
        return tuple(ports)

    @cached_property
    def source(self) -> str:
        plan = self.plan
        sections = render_sections([plan])
        calls = Calls(plan, sections)
        arrays, start = {}, 0
        for tensor in self.graph.constants():
            arrays[tensor] = "weights" + offset(start)
            start += tensor.size
        types = {"float32": "float", "int32": "int32_t"}
        ports = {f"input{i}": f"const {types[p.dtype]}" for i, p in enumerate(self.signature.inputs)}
        ports |= {f"output{i}": types[p.dtype] for i, p in enumerate(self.signature.outputs)}
        stages = [calls.stage(stage, self.profile) for stage in plan.stages]
        return render(
            "program/target.c.j2",
            name=self.name,
            plan=plan,
            target=plan.target,
            profile=self.profile,
            flush=not all(step.kernel.exact for step in plan.steps),
            vocabulary=render_vocabulary(plan.target, "".join([*stages, *(s.text for s in sections.values())])),
            sections=sections.values(),
            packing=calls.packing(arrays),
            stages=stages,
            parameters=", ".join(f"{kind} *{name}" for name, kind in ports.items()),
            arguments=", ".join(ports),
        )
