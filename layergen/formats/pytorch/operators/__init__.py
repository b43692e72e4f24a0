"""Converters for ATen's operators. Importing a module registers its converters.

PyTorch decomposes any other operator into these, or else it is refused.
"""

from layergen.formats.pytorch.operators import arithmetic, indexing, matrices, recurrent, reductions, shaping, windows
