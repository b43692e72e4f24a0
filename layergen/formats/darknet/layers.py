"""Which function translates each section, and the loop over a network's layers."""

from collections.abc import Callable

from layergen.errors import SpecError
from layergen.formats.darknet import heads, joining, reshaping, trained
from layergen.formats.darknet.cfg import Section
from layergen.formats.darknet.translation import Translation
from layergen.graph import Tensor, composites
from layergen.ops import X


def identity(net: Translation, section: Section, x: Tensor) -> Tensor:
    return x


def softmax(net: Translation, section: Section, x: Tensor) -> Tensor:
    """Over `groups` equal runs of each flattened image."""
    groups, temperature = section.integer("groups", 1, least=1), section.number("temperature", 1)
    batch, values = x.shape[0], x.size // x.shape[0]
    if not net.builder.divides(groups, values, "the number of values"):
        raise SpecError(f"groups is {groups}; expected a divisor of the input's {values} values")
    if temperature <= 0:
        raise SpecError(f"temperature is {temperature:g}; expected a positive number")
    scaled = net.builder.map(X / temperature, x)
    runs = scaled if groups == 1 else net.builder.reshape(scaled, (batch * groups, values // groups, 1, 1))
    return net.builder.reshape(composites.softmax(net.builder, runs, (1, 2, 3)), x.shape)


TRANSLATORS: dict[str, Callable[[Translation, Section, Tensor], Tensor]] = {
    "convolutional": trained.convolutional,
    "connected": trained.connected,
    "batchnorm": trained.batchnorm,
    "route": joining.route,
    "shortcut": joining.shortcut,
    "scale_channels": joining.scale_channels,
    "sam": joining.sam,
    "maxpool": reshaping.maxpool,
    "local_avgpool": reshaping.local_avgpool,
    "avgpool": reshaping.avgpool,
    "upsample": reshaping.upsample,
    "reorg3d": reshaping.reorg3d,
    "reorg": reshaping.reorg,
    "crop": reshaping.crop,
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.yolo,
    "region": heads.region,
    "softmax": softmax,
    "activation": Translation.activate,
    "dropout": identity,
    "empty": identity,
    "cost": identity,
}


def translate(net: Translation, x: Tensor) -> None:
    """Adds every layer to the builder and names its output by its index. A misfit raises `SpecError` with its line."""
    for section in net.layers:
        net.builder.label = section.label
        try:
            x = TRANSLATORS[section.kind](net, section, x)
        except SpecError as error:
            raise SpecError(str(section.locate(error))) from None
        net.results.append(x)
        net.builder.named[str(section.index)] = x
