"""What C is written for."""

from layergen.targets.cpus import KIB, MIB
from layergen.targets.instruction_sets import INSTRUCTION_SETS
from layergen.targets.target import Target

CUDA = "cuda"  # a target by name only: it has a back end of its own, and no instruction set

__all__ = ["CUDA", "INSTRUCTION_SETS", "KIB", "MIB", "Target"]
