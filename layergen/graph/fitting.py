"""Fits a model whose file fixes some sizes to the shapes that are asked for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from layergen.common.sizes import Condition, is_open, settled, typical
from layergen.errors import ModelError, SpecError
from layergen.graph import batching
from layergen.graph.builder import Builder
from layergen.graph.core import Graph, Node, Tensor
from layergen.graph.source import DeclaredShape, Translate
from layergen.graph.ties import find_tie
from layergen.ops import Shape, Slice

Shapes = Mapping[str, Shape]

REMEDY = "export the model with dynamic axes"


def fitted(model: str, translate: Translate, fixed: Mapping[str, DeclaredShape], shapes: Shapes) -> Graph:
    """The graph for `shapes`. Where it could differ from what the file means, that is a `SpecError`."""
    own = _own_batches(fixed, shapes)
    one_call = {name: (own[name], *shape[1:]) if name in own else shape for name, shape in shapes.items()}
    written = {name: _as_written(shape, fixed.get(name)) for name, shape in one_call.items()}
    if written != one_call and (tie := find_tie(translate, *_numeric(written, one_call))):
        sizes, asked_sizes = (", ".join(map(str, each.values())) for each in (written, shapes))
        raise SpecError(f"{model} is tied to the shape {sizes}; to run it on {asked_sizes}, {REMEDY}.\n{tie}")
    graph = translate(one_call, Builder())
    if not own:
        return graph
    batches, asked = set(own.values()), {name: shapes[name][0] for name in own}
    first = next(iter(own))
    alike = len(batches) == len(set(map(typical, asked.values()))) == 1
    if alike and 1 not in batches and (apart := batching.rebatched(graph, own, asked[first])):
        return _taking(apart, shapes)

    heading = f"{model} is fixed at a batch of {_listed(own)} and cannot take {_listed(asked)}"
    calls = {typical(shapes[name][0]) / batch for name, batch in own.items()}
    if len(calls) > 1 or not min(calls).is_integer():
        raise SpecError(f"{heading}; expected {'the same' if len(calls) > 1 else 'a'} multiple of that, or {REMEDY}")
    whole = batching.repeated(graph, own, asked[first] // own[first])
    doubtful = [name for name, tensor in graph.outputs.items() if not batches.intersection(tensor.shape[:1])]
    if doubtful:
        with suppress(ModelError, SpecError):  # the batch may have been merged with later axes, as in `view(-1, C)`
            literal = translate(shapes, Builder()).outputs
            doubtful = [name for name in doubtful if literal[name].shape != whole.outputs[name].shape]
    if doubtful:
        raise SpecError(
            f"{heading}: its output {doubtful[0]!r}, of shape {graph.outputs[doubtful[0]].shape}, has no batch axis to "
            f"join results along; call it once for each batch, or {REMEDY}"
        )
    return _taking(whole, shapes)


def _taking(graph: Graph, shapes: Shapes) -> Graph:
    """With inputs of these shapes, whose open batches it spells otherwise: as one, or as a multiple of the file's."""
    inputs, views, conditions = dict(graph.inputs), [], []
    for name, tensor in graph.inputs.items():
        if tensor.shape != shapes[name]:
            inputs[name] = Tensor(shapes[name], tensor.dtype)
            views.append(Node(Slice.whole(tensor.shape), (inputs[name],), (tensor,), name))
            conditions.append(Condition("the batch", shapes[name][0], "==", tensor.shape[0], name))
    return replace(graph, inputs=inputs, nodes=(*views, *graph.nodes), conditions=(*conditions, *graph.conditions))


def _numeric(written: Shapes, asked: Shapes) -> tuple[Shapes, Shapes]:
    """The same with numbers. An open size that the file fixes becomes another than the file's."""
    pairs = {name: list(zip(written[name], asked[name])) for name in written}
    other = {n: tuple(2 * a if is_open(b) and a != b else typical(b) for a, b in sizes) for n, sizes in pairs.items()}
    return {name: settled(shape) for name, shape in written.items()}, other


def _as_written(shape: Shape, fixed: DeclaredShape) -> Shape:
    if fixed is None or len(fixed) != len(shape):
        return shape
    return tuple(own or size for own, size in zip(fixed, shape))


def _own_batches(fixed: Mapping[str, DeclaredShape], shapes: Shapes) -> dict[str, int]:
    """The size in one call of each input that has a batch, if another is asked for than the file's."""
    first = {name: (fixed.get(name) or (None,))[0] for name, shape in shapes.items() if shape}
    own = {name: size for name, size in first.items() if size and size != shapes[name][0]}
    by_asked = {shapes[name][0]: size for name, size in own.items()}
    return own | {n: by_asked[shapes[n][0]] for n, size in first.items() if not size and shapes[n][0] in by_asked}


def _listed(batches: Mapping[str, int]) -> str:
    if len(set(batches.values())) == 1:
        return str(*set(batches.values()))
    return ", ".join(f"{size} for {name!r}" for name, size in batches.items())
