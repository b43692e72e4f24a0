"""An ncnn network as a model, and the checks that it passes when it is loaded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from layergen.common.limits import MAX_PARAM_BYTES, MAX_WEIGHT_FLOATS
from layergen.errors import ModelError, SpecError
from layergen.formats import ultralytics
from layergen.formats.darknet.heads import Head
from layergen.formats.files import beside, read_text
from layergen.formats.ncnn import heads, param
from layergen.formats.ncnn.kind import Step, batched
from layergen.formats.ncnn.layers import KINDS, miswired, needed, problems, readable
from layergen.formats.ncnn.movement import declared_shape
from layergen.formats.ncnn.param import Layer
from layergen.formats.ncnn.weights import Arrays, Layout, random_arrays, read_arrays
from layergen.formats.refusal import last_usable, load_or_advise, refuse
from layergen.graph import Builder, Tensor
from layergen.graph.builder import Sizing
from layergen.graph.model import Model
from layergen.graph.source import DeclaredShape


@dataclass(eq=False, repr=False)
class NcnnModel(Model):
    """`layers` are those that the outputs need. Without `arrays`, weights are seeded random values.

    `heads` describe the blobs that feed a Yolov3DetectionOutput. `metadata` is from an Ultralytics export's folder.
    """

    name: str
    outputs: tuple[str, ...]
    layers: tuple[Layer, ...]
    shapes: dict[str, DeclaredShape]
    arrays: Arrays | None
    heads: tuple[Head, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.has_weights = self.arrays is not None

    def declared_shapes(self) -> dict[str, DeclaredShape]:
        return dict(self.shapes)

    def translate(self, builder: Builder) -> None:
        batch = _batch(builder)
        for layer in self.layers:
            builder.label = layer.name
            try:
                builder.named.update(zip(layer.outputs, self._results(builder, layer), strict=True))
            except (SpecError, ModelError) as error:
                raise type(error)(f"{self.name}, {layer.locate(error)}") from None
        for name in self.outputs:
            builder.named[name] = batched(builder, builder.named[name], batch)

    def _results(self, builder: Builder, layer: Layer) -> Sequence[Tensor]:
        kind = KINDS[layer.kind]
        if self.arrays is None:
            arrays = random_arrays(layer.line, kind.arrays(layer))
        else:
            arrays = self.arrays.get(layer.line, [])
        step = Step(builder, layer, [builder.named[blob] for blob in layer.inputs], arrays)
        results = kind.translate(step)
        results = [results] if isinstance(results, Tensor) else results
        builder.sizings.update({(layer.line, key): noted for key, noted in enumerate(_sizings(step, results))})
        return results


def _sizings(step: Step, results: Sequence[Tensor]) -> list[Sizing]:
    """For the layers that can hold a literal size."""
    layer, name = step.layer, f"{step.layer.kind} layer {step.layer.name!r}"
    if layer.kind == "Pooling" and not layer.integer(4) and not layer.integer(7):
        return [Sizing(name, "window", step.x.shape, results[0].shape, (1, 1, *layer.pair(1, 11)))]
    if layer.kind == "Reshape" and not layer.values.get(6):
        return [Sizing(name, "reshape", step.x.shape, results[0].shape)]
    if layer.kind in ("Crop", "Slice", "Interp", "Deconvolution", "DeconvolutionDepthWise"):
        return [Sizing(name, "extent", step.x.shape, y.shape) for y in results if len(y.shape) == len(step.x.shape)]
    return []


def read(path: Path, weights: Path | None, outputs: Sequence[str] | None) -> NcnnModel:
    layers = _read_layers(path)
    refuse(path, miswired(layers))
    return load_or_advise(partial(_model, path, weights, layers), outputs)


def _model(path: Path, weights: Path | None, layers: Sequence[Layer], outputs: Sequence[str] | None) -> NcnnModel:
    names = _output_names(path, layers, outputs)
    kept = needed(layers, names)
    weights = weights or beside(path, ".bin")
    known = readable(layers)

    found = {layer.line: [layer.locate(problem) for problem in problems(layer)] for layer in kept}
    wanted = _layout(layer for layer in kept if not found[layer.line])
    if weights and len(known) < len(layers):
        blocker = layers[len(known)]
        if blocker.line not in found and max(wanted, default=0) > blocker.line:
            reason = f"{problems(blocker)[0]}, so the weights of later layers cannot be found"
            found[blocker.line] = [blocker.locate(reason)]
    if any(found.values()):
        lost = wanted.keys() - {layer.line for layer in known} if weights else set()
        wiring = [
            (layer.inputs, layer.outputs, bool(found[layer.line]) or layer.line in lost)
            for layer in kept
            if layer.kind != "Input" or found[layer.line]
        ]
        refuse(path, (problem for line in sorted(found) for problem in found[line]), last_usable(wiring, names))
    if (floats := sum(array.size for arrays in wanted.values() for array in arrays)) > MAX_WEIGHT_FLOATS:
        raise ModelError(f"{path} has {floats} weights; expected at most {MAX_WEIGHT_FLOATS}")

    arrays: Arrays | None = None if wanted else {}
    if weights:
        arrays = read_arrays(weights, _layout(known), wanted, whole=len(known) == len(layers))
    shapes, metadata = _input_shapes(layers), ultralytics.read_yaml(path.with_name("metadata.yaml"))
    if metadata and list(shapes.values()) == [None]:
        described = ultralytics.describe(path.stem, metadata)
        shapes = dict.fromkeys(shapes, (None, described.channels, *described.size))
    return NcnnModel(path.stem, names, tuple(kept), shapes, arrays, _heads(path, layers, names), metadata)


def _heads(path: Path, layers: Sequence[Layer], outputs: Sequence[str]) -> tuple[Head, ...]:
    found = {}
    for layer in layers:
        if layer.kind == heads.KIND and not set(outputs).isdisjoint(layer.inputs):
            try:
                found.update({head.output: head for head in heads.describe(layer) if head.output in outputs})
            except ModelError as error:
                raise ModelError(f"{path}, {layer.locate(error)}") from None
    return tuple(found.values())


def _read_layers(path: Path) -> list[Layer]:
    text = read_text(path, MAX_PARAM_BYTES, errors="backslashreplace")
    try:
        return param.parse(text)
    except ModelError as error:
        raise ModelError(f"{path}, {error}") from None


def _layout(layers: Iterable[Layer]) -> Layout:
    stored = {layer.line: KINDS[layer.kind].arrays(layer) for layer in layers if layer.kind in KINDS}
    return {line: arrays for line, arrays in stored.items() if arrays}


def _output_names(path: Path, layers: Sequence[Layer], outputs: Sequence[str] | None) -> tuple[str, ...]:
    """By default, the blobs that no layer reads, or in place of boxes those that they are decoded from."""
    read = {blob for layer in layers for blob in layer.inputs}
    written = [blob for layer in layers for blob in layer.outputs]
    if outputs is None:
        sources = {blob: layer.inputs for layer in layers if layer.kind == heads.KIND for blob in layer.outputs}
        outputs = list(
            dict.fromkeys(each for blob in written if blob not in read for each in sources.get(blob, [blob]))
        )
    names = (outputs,) if isinstance(outputs, str) else tuple(map(str, outputs))
    if unknown := set(names).difference(read, written):
        raise ModelError(f"{path} has no blob named {' or '.join(map(repr, sorted(unknown)))}")
    if not names or len(set(names)) < len(names):
        raise ModelError(f"the outputs of {path} are {list(names)}; expected one or more different blobs")
    return names


def _input_shapes(layers: Sequence[Layer]) -> dict[str, DeclaredShape]:
    """The blobs of Input layers, and those that are read but never written."""
    written = {blob for layer in layers for blob in layer.outputs}
    shapes: dict[str, DeclaredShape] = {}
    for layer in layers:
        if layer.kind == "Input" and not problems(layer):
            shapes[layer.outputs[0]] = declared_shape(layer)
        shapes.update({blob: None for blob in layer.inputs if blob not in written})
    return shapes


def _batch(builder: Builder) -> int:
    for name, x in builder.inputs.items():
        if not 2 <= len(x.shape) <= 5:
            raise SpecError(f"the shape of {name!r} is {x.shape}; expected a batch axis and 1 to 4 more")
    batches = list(dict.fromkeys(x.shape[0] for x in builder.inputs.values())) or [1]
    if not all(builder.agree([batch], batches[:1]) for batch in batches):
        raise SpecError(f"the inputs' batch sizes are {batches}; expected one size")
    return batches[0]
