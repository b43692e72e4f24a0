"""The SIMD words that a piece of C is written in."""

from layergen.codegen.environment import render
from layergen.targets import Target


def render_vocabulary(target: Target, code: str) -> str:
    """The target's SIMD header, then the target-independent helpers that `code` needs."""
    return render(f"simd/{target.name}.h") + "\n" + render("simd/common.h")
