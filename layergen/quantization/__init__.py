"""`quantize`: from a model and samples of its inputs to a model that computes in int8."""

from collections.abc import Iterable
from typing import Any

from layergen.common import arguments
from layergen.common.options import LAYOUTS
from layergen.common.progress import working
from layergen.errors import ModelError
from layergen.graph.model import Model
from layergen.quantization.calibration import calibrate
from layergen.quantization.choice import choose
from layergen.quantization.model import QuantizedModel

TOLERANCE = 0.1


def quantize(
    model: Model, samples: Iterable[Any], *, layout: str = "NCHW", tolerance: float = TOLERANCE
) -> QuantizedModel:
    """The model with its convolutions and linear layers in int8. `summary()` tells each layer's error and width.

    `samples` are typical inputs, in `layout`: arrays, or tuples or dicts of them for several inputs. A layer whose
    relative error on them would be more than `tolerance` stays in 16 bits.
    """
    if not isinstance(model, Model):
        raise arguments.refusal("model", model, "one from lg.load or lg.from_torch")
    if not model.has_weights:
        raise ModelError(f"{model.name} was loaded without weights; expected them, since the scales depend on them")
    layout, tolerance = arguments.choice("layout", layout, LAYOUTS), arguments.number("tolerance", tolerance, 0)
    calibration = calibrate(model, samples, layout)
    with working("Rounding the weights"):
        return QuantizedModel(model, *choose(calibration, tolerance))
