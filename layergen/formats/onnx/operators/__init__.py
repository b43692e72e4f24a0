"""One converter for each ONNX operator. Importing a module registers its converters."""

from layergen.formats.onnx.operators import (
    arithmetic,
    constants,
    indexing,
    matrices,
    microsoft,
    normalization,
    quantization,
    reductions,
    resize,
    shaping,
    windows,
)
