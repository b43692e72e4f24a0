"""What each operation means: validation, output shape, FLOPs and the NumPy reference. Nothing here knows of C."""

from layergen.ops.attention import Attention
from layergen.ops.base import Op, Shape
from layergen.ops.conv import Conv, IntegerConv, MatMul
from layergen.ops.counting import Count
from layergen.ops.elementwise import Elementwise
from layergen.ops.expr import Expr, X, Y, Z, arg, call, const
from layergen.ops.fold import Fold
from layergen.ops.grid_sample import GridSample
from layergen.ops.indexing import Gather, TopK
from layergen.ops.movement import Concat, Cut, Pad, Reshape, Slice, Transpose
from layergen.ops.normalize import Normalize
from layergen.ops.pool import FLT_MAX, AvgPool, ChannelMax, MaxPool
from layergen.ops.recurrent import Recurrent
from layergen.ops.reduce import Reduce
from layergen.ops.resample import Resample, Taps
from layergen.ops.resizing import Resize, Sampling
from layergen.ops.window import Axis, Window
