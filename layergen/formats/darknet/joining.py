"""Layers that bring in the outputs of earlier ones."""

from functools import partial, reduce

import numpy as np

from layergen.common.reals import POSITION
from layergen.common.sizes import Condition, greater, is_open, lesser, settled, typical
from layergen.errors import SpecError
from layergen.formats.darknet.activations import NORMALIZER_EPSILON
from layergen.formats.darknet.cfg import Section
from layergen.formats.darknet.translation import Translation
from layergen.formats.darknet.weights import Slot
from layergen.graph import Builder, Tensor
from layergen.ops import Sampling, Shape, X, Y


def route(net: Translation, section: Section, x: Tensor) -> Tensor:
    groups, group = section.integer("groups", 1, least=1), section.integer("group_id", least=0)
    if group >= groups:
        raise SpecError(f"group_id is {group}; expected less than groups, which is {groups}")
    parts = []
    for source in net.sources(section, "layers"):
        channels, left_over = divmod(source.shape[1], groups)
        if left_over:
            raise SpecError(f"groups is {groups}; expected a divisor of the source's {source.shape[1]} channels")
        parts.append(net.builder.slice(source, {1: slice(group * channels, (group + 1) * channels)}))
    return net.builder.concat(parts, 1)


def shortcut(net: Translation, section: Section, x: Tensor) -> Tensor:
    terms = [x, *(_fitted(net.builder, source, x.shape) for source in net.sources(section, "from"))]
    if section.text("weights_type", "none") != "none":
        factors = _blend(net, section, x, len(terms))
        terms = [net.builder.map(X * Y, term, net.per_channel(factor)) for term, factor in zip(terms, factors)]
    return net.activate(section, reduce(partial(net.builder.map, X + Y), terms))


def scale_channels(net: Translation, section: Section, x: Tensor) -> Tensor:
    source = net.sources(section, "from")[0]
    batch, channels, height, width = source.shape
    expected = (batch, 1, height, width) if section.flag("scale_wh") else (batch, channels, 1, 1)
    return _product(net, section, source, x, expected)


def sam(net: Translation, section: Section, x: Tensor) -> Tensor:
    source = net.sources(section, "from")[0]
    return _product(net, section, source, x, source.shape)


def _product(net: Translation, section: Section, source: Tensor, gate: Tensor, expected: Shape) -> Tensor:
    if not net.builder.agree(gate.shape, expected):
        raise SpecError(f"the previous layer's shape is {gate.shape}; expected {expected} to scale {source.shape}")
    return net.activate(section, net.builder.map(X * Y, source, gate))


def _fitted(builder: Builder, source: Tensor, shape: Shape) -> Tensor:
    """A shortcut's source in `shape`: strided if it is larger, spread out if smaller, and zero where it has nothing."""
    sides = list(zip(source.shape[2:], shape[2:]))
    ratios = [(greater(1, have // want), greater(1, want // have)) for have, want in sides]
    if settled(ratios[0]) != settled(ratios[1]):
        raise SpecError(f"cannot add shape {source.shape} to {shape}: heights and widths are in different ratios")
    (stride, spread), across = ratios
    for found, expected in (across[0], stride), (spread, typical(spread)), (across[1], typical(spread)):
        builder.require(Condition("the ratio between the inputs' sides", found, "==", expected))
    spread, source = typical(spread), builder.slice(source, {1: slice(shape[1])})
    if is_open(stride):
        kept = [(have, lesser(want, -(-have // stride))) for have, want in sides]
        rules = [Sampling("nearest", axis, *sizes, POSITION * stride) for axis, sizes in enumerate(kept, 2)]
        source = builder.resample(source, rules)
    else:
        source = builder.slice(source, {axis: slice(0, shape[axis] * stride, stride) for axis in (2, 3)})
    if spread > 1:
        batch, channels, height, width = source.shape
        cells = builder.reshape(source, (batch, channels, height, 1, width, 1))
        cells = builder.pad(cells, [(0, (spread - 1) * (axis in (3, 5))) for axis in range(6)])
        source = builder.reshape(cells, (batch, channels, height * spread, width * spread))
    return builder.pad(source, [(0, want - have) for have, want in zip(source.shape, shape)])


def _blend(net: Translation, section: Section, x: Tensor, terms: int) -> np.ndarray:
    """A row of factors for each term of a weighted shortcut."""
    columns = x.shape[1] if section.text("weights_type") == "per_channel" else 1
    stored = net.weights.take(Slot(section.index, "blend"), (terms, columns), x)
    normalization = section.text("weights_normalization", "none")
    if normalization == "none":
        return stored
    with np.errstate(all="ignore"):
        shares = np.exp(stored - stored.max(axis=0)) if normalization == "softmax" else np.maximum(stored, 0.001)
        return shares / (NORMALIZER_EPSILON + shares.sum(axis=0))
