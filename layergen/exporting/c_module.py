"""One kernel of an export: its C, its weights and its record in the manifest."""

from collections.abc import Sequence
from dataclasses import replace

from layergen.codegen.environment import render
from layergen.codegen.interface import Shipping
from layergen.driver.request import Request
from layergen.errors import SpecError
from layergen.exporting.detector import describe_detector
from layergen.exporting.manifest import Content, Record, digest
from layergen.planning.plan import FLOPS_PER_THREAD
from layergen.runtime.threads import MAX_THREADS
from layergen.specs import BoundLayer, Pooling
from layergen.targets import Target
from layergen.tuning import choices_for


class CModule:
    """`backward` and `embed` hold as far as they apply: to pooling, and to weights that are exported."""

    def __init__(
        self, name: str, request: Request, targets: Sequence[Target], threads: int, backward: bool, embed: bool
    ) -> None:
        source = request.source
        if not source.has_weights and not isinstance(source, BoundLayer):
            raise SpecError("this model was loaded without its weights; expected them, as an export would ship noise")
        if isinstance(source, BoundLayer) and not source.has_weights and source.arrays:
            raise SpecError(f"{name} has a bias but no weight; expected both, the weight alone, or neither")
        self.name, self.request = name, request
        shipping, choices = Shipping(separate_weights=not source.has_weights), choices_for(request, targets, threads)
        backward &= isinstance(request.layer, Pooling)
        program = request.program(targets, threads, name=name, choices=choices, backward=backward, shipping=shipping)
        self.weights_file = f"{name}.bin" if source.has_weights and program.graph.constants() else None
        self.embedded = embed and self.weights_file is not None
        self.program = replace(program, shipping=replace(shipping, embedded_weights=self.embedded))
        self.api = self.program.interface
        self.detector = describe_detector(source, self.program.graph, request.options.layout)

    def files(self) -> dict[str, Content]:
        texts = dict(self.program.files)
        files: dict[str, Content] = {}
        if self.weights_file:
            weights = files[self.weights_file] = self.program.weights().data
            if self.embedded:
                text = render("export/weights.c.j2", api=self.api, size=len(weights), digest=digest(weights))
                texts[f"{self.name}_weights.c"] = text
        if self.detector:
            for suffix in ("h", "c"):
                texts[f"{self.name}_detect.{suffix}"] = render(
                    f"export/detect.{suffix}.j2", api=self.api, detector=self.detector
                )
        return {path: text.encode() for path, text in texts.items()} | files

    def record(self) -> Record:
        layer, plan = self.request.layer, self.program.plan
        useful = max(plan.threads, plan.flops // FLOPS_PER_THREAD)
        return Record(
            self.program.signature,
            self.weights_file,
            parameters=layer.parameter_shapes() if layer and self.api.separate_weights else {},
            backward=self.program.backward_signature,
            useful_threads=MAX_THREADS if self.program.is_open else useful,  # NAME_measure knows better
            precision=self.request.options.precision,
        )
