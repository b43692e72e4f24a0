"""A pooling layer as CUDA. Needs neither nvcc nor a GPU."""

from dataclasses import replace
from functools import cached_property

from layergen.codegen.environment import render
from layergen.codegen.interface import Interface
from layergen.codegen.margin import within_margin
from layergen.common import arguments
from layergen.common.dtypes import DType
from layergen.common.limits import MAX_INDEXED_ELEMENTS
from layergen.common.shapes import in_layout
from layergen.common.signature import Port, Signature
from layergen.cuda.plan import ALIGNMENT, make_plan
from layergen.cuda.steps import BLOCK
from layergen.driver.request import Request
from layergen.errors import SpecError
from layergen.ops.pool import Selection
from layergen.specs import Pooling


class CudaProgram:
    """What `lg.generate` returns for the target "cuda"."""

    def __init__(self, request: Request, name: str = "kernel", *, backward: bool = False) -> None:
        if not isinstance(request.layer, Pooling):
            raise SpecError(f"the target 'cuda' was given {request.layer or 'a model'}; expected a pooling layer")
        if request.is_open:
            raise arguments.refusal("shape", request.declared_shapes["x"], "fixed sizes for the target 'cuda'")
        if request.options.algorithm not in (None, "direct"):
            raise arguments.refusal("algorithm", request.options.algorithm, "None or 'direct' for pooling")
        self.request, self.name, self.graph = request, name, request.graph()
        layout = request.options.layout
        self.plan = make_plan(self.graph, layout, backward)
        if self.plan.check and (size := self.graph.inputs["x"].size) > MAX_INDEXED_ELEMENTS:
            raise SpecError(f"the input has {size} elements; int32 indices reach at most {MAX_INDEXED_ELEMENTS}")
        inputs, outputs = (
            tuple(Port(key, in_layout(tensor.shape, layout), tensor.dtype) for key, tensor in tensors.items())
            for tensors in (self.graph.inputs, self.graph.outputs)
        )
        self.signature = Signature(name, inputs, outputs, 0, 0, self.plan.workspace_bytes, 0, threads=1)
        self.api = Interface(self.graph, self.signature, request.options, None)

    @cached_property
    def backward_signature(self) -> Signature | None:
        """Its outputs are what the backward pass reads, whether or not the forward pass returns indices."""
        if not self.plan.backward:
            return None
        reads = [replace(self.signature.outputs[0], name="dy")]
        for node in self.graph.nodes:
            if isinstance(node.op, Selection):
                reads.append(Port("indices", in_layout(node.outputs[0].shape, self.api.options.layout), DType.INT32))
        return replace(self.signature, outputs=tuple(reads))

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of NAME.h and NAME.cu."""
        values = {"api": self.api, "plan": self.plan, "layer": self.request.layer, "back": self.backward_signature}
        code = render("cuda/program.cu.j2", **values, shape=self.graph.inputs["x"].shape, block=BLOCK, align=ALIGNMENT)
        return {f"{self.name}.h": render("cuda/header.h.j2", **values), f"{self.name}.cu": within_margin(code)}

    @property
    def source(self) -> str:
        """Both files as one."""
        header, code = self.files.values()
        return code.replace(f'#include "{self.name}.h"\n', header, 1)

    def __repr__(self) -> str:
        return f"<Program {self.name!r} for cuda: see .source and .plan>"
