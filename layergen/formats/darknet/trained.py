"""Convolutional, connected and batchnorm layers. Each takes its arrays in the order of the .weights file."""

import numpy as np

from layergen.errors import SpecError
from layergen.formats.darknet.cfg import Section
from layergen.formats.darknet.translation import Translation
from layergen.formats.darknet.weights import Slot
from layergen.graph import Tensor
from layergen.graph.darknet_pooling import antialias
from layergen.ops import Axis, Window, X, Y, Z

BATCH_NORM_EPSILON = 1e-5

Affine = tuple[np.ndarray, np.ndarray]


def convolutional(net: Translation, section: Section, x: Tensor) -> Tensor:
    filters, groups = section.integer("filters", 1, least=1), max(1, section.integer("groups", 1))
    if x.shape[1] % groups or filters % groups:
        raise SpecError(f"groups is {groups}; expected a divisor of {x.shape[1]} channels and {filters} filters")
    size, dilation, padding = kernel_geometry(section)
    stride = (_stride(section, "stride_y"), _stride(section, "stride_x"))
    antialiasing = section.integer("antialiasing")
    window = Window(*(Axis(size, 1 if antialiasing else step, dilation, padding, padding) for step in stride))

    owner = weights_owner(net, section)
    bias = net.weights.take(Slot(owner.index, "bias"), (filters,), x)
    normalized = owner.flag("batch_normalize") or owner.flag("cbn")
    affine = _batch_norm(net, owner, bias, x) if normalized else None
    kernel = net.weights.take(Slot(owner.index, "kernel"), (filters, x.shape[1] // groups, size, size), x)

    total = net.builder.conv(x, kernel, None if affine else bias, window, groups)
    activated = net.activate(section, _rescale(net, total, affine), "logistic")
    return antialias(net.builder, activated, antialiasing, stride)


def connected(net: Translation, section: Section, x: Tensor) -> Tensor:
    outputs, inputs = section.integer("output", 1, least=1), x.size // x.shape[0]
    bias = net.weights.take(Slot(section.index, "bias"), (outputs,), x)
    kernel = net.weights.take(Slot(section.index, "kernel"), (outputs, inputs, 1, 1), x)
    affine = _batch_norm(net, section, bias, x) if section.flag("batch_normalize") else None
    flat = net.builder.reshape(x, (x.shape[0], inputs, 1, 1))
    total = net.builder.conv(flat, kernel, None if affine else bias, Window())
    return net.activate(section, _rescale(net, total, affine), "logistic")


def batchnorm(net: Translation, section: Section, x: Tensor) -> Tensor:
    bias = net.weights.take(Slot(section.index, "bias"), x.shape[1:2], x)
    return _rescale(net, x, _batch_norm(net, section, bias, x))


def kernel_geometry(section: Section) -> tuple[int, int, int]:
    """A convolution's size, dilation and true padding on each side. Darknet dilates the padding too."""
    size = section.integer("size", 1, least=1)
    dilation = 1 if size == 1 else section.integer("dilation", 1, least=1)
    padding = size // 2 if section.flag("pad") else section.integer("padding", least=0)
    if dilation > 1 and 2 * padding != size - 1:
        raise SpecError(
            f"dilation is {dilation} with size {size} and padding {padding}; "
            "Darknet's result is only defined for an odd size with pad=1"
        )
    return size, dilation, padding * dilation


def weights_owner(net: Translation, section: Section) -> Section:
    """The layer whose arrays this one uses: itself, or the end of a chain of `share_index`."""
    while section.kind == "convolutional" and "share_index" in section.values:
        section = net.layers[section.references("share_index")[0]]
        if section.kind != "convolutional":
            raise SpecError(f"share_index names layer {section.label}; expected a convolutional layer")
    return section


def _stride(section: Section, key: str) -> int:
    return section.integer(key) if section.integer(key) >= 1 else section.integer("stride", 1, least=1)


def _batch_norm(net: Translation, section: Section, bias: np.ndarray, x: Tensor) -> Affine:
    """The factor and the offset of each channel."""
    if section.flag("dontloadscales") and section.kind != "batchnorm":
        # What Darknet allocates, and then leaves as it is.
        scale, mean, variance = np.ones(bias.shape), np.zeros(bias.shape), np.zeros(bias.shape)
    else:
        scale, mean, variance = (
            net.weights.take(Slot(section.index, role), bias.shape, x) for role in ("scale", "mean", "variance")
        )
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance.astype(np.float64) + BATCH_NORM_EPSILON)
        return factor, bias - mean * factor


def _rescale(net: Translation, x: Tensor, affine: Affine | None) -> Tensor:
    return x if affine is None else net.builder.map(X * Y + Z, x, *map(net.per_channel, affine))
