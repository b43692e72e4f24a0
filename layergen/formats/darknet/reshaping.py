"""Layers without weights that change an image's size: pooling, upsampling, reorganising and cropping."""

from layergen import ops
from layergen.common.reals import POSITION
from layergen.errors import SpecError
from layergen.formats.darknet.cfg import Section
from layergen.formats.darknet.translation import Translation
from layergen.graph import Tensor, composites, darknet_pooling
from layergen.ops import Axis, Sampling, Window, X


def maxpool(net: Translation, section: Section, x: Tensor) -> Tensor:
    return darknet_pooling.maxpool(
        net.builder,
        x,
        **_pooling_window(section),
        maxpool_depth=section.integer("maxpool_depth"),
        out_channels=section.integer("out_channels", 1),
        antialiasing=section.integer("antialiasing"),
        indices=False,
    )[0]


def local_avgpool(net: Translation, section: Section, x: Tensor) -> Tensor:
    return darknet_pooling.local_avgpool(net.builder, x, **_pooling_window(section))


def avgpool(net: Translation, section: Section, x: Tensor) -> Tensor:
    return net.builder.reduce("mean", x, (2, 3))


def upsample(net: Translation, section: Section, x: Tensor) -> Tensor:
    stride, scale = section.integer("stride", 2), section.number("scale", 1)
    if stride > 0:
        source = (POSITION / stride).floor()
        tables = [Sampling("nearest", axis, x.shape[axis], x.shape[axis] * stride, source) for axis in (2, 3)]
        return net.builder.resample(net.builder.map(X * scale, x), tables)
    if stride == 0 or not composites.tiles(net.builder, x, -stride):
        raise SpecError(f"stride is {stride}; expected a positive one, or minus a divisor of both sides of {x.shape}")
    block = Axis(-stride, -stride)
    return net.builder.map(X * (scale * stride**2), net.builder.apply(ops.AvgPool(Window(block, block)), x))


def reorg3d(net: Translation, section: Section, x: Tensor) -> Tensor:
    stride = section.integer("stride", 1, least=1)
    if section.flag("reverse"):
        return composites.depth_to_space(net.builder, x, (stride, stride), channels_first=False)
    return composites.space_to_depth(net.builder, x, stride, channels_first=False)


def reorg(net: Translation, section: Section, x: Tensor) -> Tensor:
    """YOLOv2's scrambled order: reorg3d, on a buffer that is read in the wrong shape."""
    if section.flag("reverse"):
        return reorg3d(net, section, x)
    stride = section.integer("stride", 1, least=1)
    batch, channels, height, width = x.shape
    if channels % stride**2 or not composites.tiles(net.builder, x, stride):
        raise SpecError(f"stride is {stride}; it must divide both sides of {x.shape}, and its square the channels")
    misread = net.builder.reshape(x, (batch, channels // stride**2, height * stride, width * stride))
    shape = (batch, channels * stride**2, height // stride, width // stride)
    return net.builder.reshape(reorg3d(net, section, misread), shape)


def crop(net: Translation, section: Section, x: Tensor) -> Tensor:
    cuts = {}
    for axis, key in ((2, "crop_height"), (3, "crop_width")):
        kept = section.integer(key, 1, least=1)
        if not net.builder.at_least(f"the input's {key[5:]}", x.shape[axis], kept):
            raise SpecError(f"{key} is {kept}; expected at most the input's {x.shape[axis]}")
        cuts[axis] = ops.Cut((x.shape[axis] - kept) // 2, kept)
    return net.builder.map(X if section.flag("noadjust") else X * 2 - 1, net.builder.cut(x, cuts))


def _pooling_window(section: Section) -> dict[str, int]:
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    return {
        "size": size,
        "stride_x": section.integer("stride_x", stride),
        "stride_y": section.integer("stride_y", stride),
        "padding": section.integer("padding", size - 1),
    }
