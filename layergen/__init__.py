"""Compiles neural-network layers and whole CNNs to fast, readable C."""

from importlib import import_module
from typing import Any

from layergen.errors import BuildError, CheckError, Error, ModelError, SpecError

# Each name is imported on first use, so that `import layergen` costs next to nothing.
_NAMES_BY_MODULE = {
    "api": "compile generate reference",
    "detection": "Detector",
    "exporting.exporter": "export",
    "exporting.loading": "load_export",
    "formats.loading": "load",
    "formats.pytorch": "from_torch",
    "graph.model": "Model",
    "graph.preprocessing": "preprocess",
    "kernel": "Kernel",
    "quantization": "quantize",
    "specs": "AvgPool2d Conv2d Flatten GlobalAvgPool2d Linear MaxPool2d Sequential",
    "specs.activations": (
        "ELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU Mish ReLU ReLU6 SELU Sigmoid SiLU Softplus Tanh"
    ),
    "formats.layer_text": "parse_layer",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = ["BuildError", "CheckError", "Error", "ModelError", "SpecError", "darknet"]
__all__ += _MODULE_OF


def __getattr__(name: str) -> Any:
    if name == "darknet":
        return import_module("layergen.darknet")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'layergen' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"layergen.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
