"""One converter for each ONNX operator. Importing a module registers its converters."""

from layergen.formats.onnx.operators import (
    arithmetic,
    attention,
    constants,
    indexing,
    matrices,
    microsoft,
    normalization,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    shaping,
    windows,
)
