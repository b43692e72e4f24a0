"""One converter for each ONNX operator. Importing a module registers its converters."""

from layergen.formats.onnx.operators import (
    arithmetic,
    attention,
    constants,
    fused,
    indexing,
    matrices,
    normalization,
    qlinear,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    shaping,
    windows,
)
