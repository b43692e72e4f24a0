"""From `shape=` and `typical=` to each input's shape."""

from collections.abc import Mapping
from typing import Any

from layergen.common import arguments
from layergen.common.shapes import Frames, Shape, in_layout, in_nchw
from layergen.common.signature import Port
from layergen.errors import SpecError
from layergen.graph import Source
from layergen.graph.opening import opened
from layergen.graph.source import DeclaredShape


def input_shapes(source: Source, shape: Any, typical: Any, layout: str) -> dict[str, Shape]:
    """All in the layout's order. An axis that is None becomes an open size."""
    declared = source.declared_shapes()
    layouts = {name: "NCHW" if isinstance(known, Frames) else layout for name, known in declared.items()}
    given, usual = _by_name("shape", shape, declared), _by_name("typical", typical, declared)
    shapes = {name: in_layout(known, layouts[name]) for name, known in declared.items() if known is not None} | given
    for name in declared.keys() - shapes.keys():
        raise SpecError(f"shape is missing; expected the shape of the input {name!r}, batch first")
    for name, sizes in usual.items():
        if not Port(name, shapes[name]).takes(sizes):
            raise SpecError(f"typical is {sizes} for the input {name!r}; expected a size of its shape, {shapes[name]}")
    # A file's dynamic batch alone is 1, or the typical one: such a kernel takes any batch anyway.
    if not any(None in (sizes if name in given else sizes[1:]) for name, sizes in shapes.items()):
        return {name: usual.get(name) or tuple(size or 1 for size in shapes[name]) for name in declared}
    asked, usual = ({n: in_nchw(each[n], layouts[n]) for n in declared if n in each} for each in (shapes, usual))
    return {name: in_layout(sizes, layouts[name]) for name, sizes in opened(source, asked, usual).items()}


def _by_name(role: str, shapes: Any, declared: Mapping[str, DeclaredShape]) -> dict[str, tuple[Any, ...]]:
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        if len(declared) != 1:
            raise arguments.refusal(role, shapes, f"a dict of shapes for the inputs {', '.join(map(repr, declared))}")
        shapes = dict.fromkeys(declared, shapes)
    return {
        arguments.choice(f"a key of {role}", name, declared): arguments.shape(role, sizes, may_be_open=role == "shape")
        for name, sizes in shapes.items()
    }
