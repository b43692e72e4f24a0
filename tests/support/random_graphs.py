"""Seeded random graphs over every operation, with the patterns that the passes look for.

`random_graph(seed)` gives a graph, and `random_inputs(graph, seed)` arrays for it. Values stay near 1 and no
formula jumps or leaves its domain, so float32 results can be held against `Graph.evaluate`. The exception is pooling
indices, which rounding can move between near ties: they are outputs only with `indices=True`.
"""

import math
import random
from contextlib import suppress

import numpy as np

from layergen import ops
from layergen.errors import SpecError
from layergen.graph import Builder, composites
from layergen.ops import Axis, Window, X, Y, Z, call, formulas, resizing

MAX_ELEMENTS = 20_000
CHANNELS = [1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 35]
ACTIVATIONS = [
    *(call(name, X) for name in ["relu", "sigmoid", "silu", "mish", "gelu", "tanh", "abs", "neg", "softplus", "sin"]),
    call("leaky_relu", X, 0.1),
    call("clamp", X, -0.5, 1.5),
    call("sqrt", X * X + 1),
    formulas.hard_swish(),
    formulas.elu(),
    formulas.gelu_tanh(),
    X * call("sigmoid", X),
    call("tanh", call("softplus", X)) * X,
    X * (call("erf", X / math.sqrt(2)) + 1) * 0.5,
    call("min", call("max", X, 0), 1),
    call("max", -1, call("min", 0.5, X)),
]
AFFINES = [X * Y + Z, (X - Z) / Y, Z - X * Y, X + Z, Y * X, -X * 0.5 + 0.25, (X - Z) / call("sqrt", Y * Y + 1e-5)]
BINARIES = [X + Y, X - Y, X * call("sigmoid", Y), call("max", X, Y), call("min", X, Y), X / (call("abs", Y) + 1)]


def random_graph(seed, steps=10, *, indices=False):
    return GraphMaker(seed, indices).graph(steps)


def random_network(seed, blocks=4):
    """The blocks of real classifiers and detectors, on images large enough for chains."""
    return NetworkMaker(seed, indices=False).graph(blocks)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(tensor.shape, np.float32) for tensor in graph.inputs.values()]


class GraphMaker:
    """Each step takes an image and returns another, or raises `SpecError` if its random choices do not fit."""

    def __init__(self, seed, indices):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.builder = Builder()
        self.indices = indices
        self.images = []
        self.outputs = []

    def graph(self, steps):
        pick, between = self.random.choice, self.random.randint
        shape = (pick([1, 1, 2, 3]), pick(CHANNELS), between(1, 14), between(1, 20))
        self.images = [self.builder.input(f"x{index}", shape) for index in range(between(1, 2))]
        kinds = [self.conv] * 5 + [self.activation, self.affine, self.binary] * 3
        kinds += [self.residual, self.branches, self.deconv, self.linear, self.prelu, self.gate, self.pad, self.pad]
        kinds += [self.max_pool, self.avg_pool, self.channel_max, self.concat, self.slice, self.transpose]
        kinds += [self.reshape, self.shuffle, self.reduce, self.softmax, self.resize, self.matmul, self.lrn]
        while len(self.images) < steps + len(self.builder.inputs):
            self.builder.label = f"step{len(self.images)}"
            with suppress(SpecError):
                image = pick(kinds)(self.images[-1] if self.chance(0.85) else pick(self.images))
                if image.size <= MAX_ELEMENTS and image.data is None and image not in self.images:
                    self.images.append(image)
                    self.builder.named[self.builder.label] = image
        computed = self.images[len(self.builder.inputs) :]
        outputs = [computed[-1], *self.outputs, *(image for image in computed[:-1] if self.chance(0.12))]
        return self.builder.finish({f"y{index}": tensor for index, tensor in enumerate(outputs)})

    def chance(self, probability):
        return self.random.random() < probability

    def weights(self, *shape):
        return self.rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))

    def bias(self, channels):
        return self.weights(channels) if self.chance(0.7) else None

    def constant(self, shape):
        """Of either sign, and away from zero."""
        return self.builder.constant(self.rng.uniform(0.6, 1.4, shape) * self.rng.choice([-1, 1, 1], shape))

    def window(self, *, dilated=True):
        """Every window that it places holds a cell of the image, unless it is dilated."""

        def axis():
            kernel = self.random.choice([1, 1, 2, 3, 3, 3, 5])
            dilation = self.random.choice([1, 1, 1, 2]) if dilated else 1
            sides = [self.random.randrange(kernel) for _ in range(2)] if self.chance(0.3) else [kernel // 2] * 2
            return Axis(kernel, self.random.choice([1, 1, 1, 2, 2, 3]), dilation, *sides)

        first = axis()
        return Window(first, first if self.chance(0.7) else axis())

    def groups(self, x):
        divisors = [count for count in range(1, x.shape[1] + 1) if x.shape[1] % count == 0]
        return self.random.choice([1, 1, 1, x.shape[1], self.random.choice(divisors)])

    def conv(self, x, window=None, channels=None):
        window = window or self.window()
        groups = 1 if channels else self.groups(x)
        channels = channels or (self.random.choice(CHANNELS) if groups == 1 else groups * self.random.choice([1, 1, 2]))
        weight = self.weights(channels, x.shape[1] // groups, window.y.kernel, window.x.kernel)
        return self.builder.conv(x, weight, self.bias(channels), window, groups, 0.5 if self.chance(0.05) else 0)

    def same_conv(self, x, channels=None):
        axis = self.random.choice([Axis(), Axis(3, before=1, after=1)])
        return self.conv(x, Window(axis, axis), channels)

    def residual(self, x):
        """The other side is the input, or is computed after the convolution."""
        main = self.affine(self.same_conv(x, x.shape[1]))
        other = self.random.choice([lambda: x, lambda: self.same_conv(x, x.shape[1]), lambda: self.softmax(x)])()
        return self.activation(self.builder.map(X + Y, main, other))

    def branches(self, x):
        parts = [self.same_conv(x) for _ in range(self.random.randint(2, 3))]
        y = self.builder.concat([self.activation(part) if self.chance(0.3) else part for part in parts], 1)
        return self.builder.map(X + Y, self.affine(y), self.same_conv(x, y.shape[1])) if self.chance(0.3) else y

    def deconv(self, x):
        groups, window = self.groups(x), self.window()
        outputs = self.random.choice(CHANNELS[:6]) if groups == 1 else 1
        weight = self.weights(outputs, x.shape[1], window.y.kernel, window.x.kernel).swapaxes(0, 1)
        bias = self.bias(outputs * groups)
        crop = [(axis.before, axis.after - self.random.randint(0, 1)) for axis in window]
        return composites.conv_transpose(self.builder, x, weight, bias, window, crop, groups)

    def linear(self, x):
        """Over the whole image, or over each pixel's channels."""
        flat = self.chance(0.5) and x.size <= 1000
        rows = self.builder.reshape(x, (x.shape[0], x.size // x.shape[0])) if flat else self.to_pixels(x)
        width = rows.shape[-1]
        outputs = self.random.choice([*CHANNELS, *[min(width, 64)] * 6])
        y = composites.linear(self.builder, rows, self.weights(outputs, width), self.bias(outputs))
        y = self.activation(self.builder.map(X * Y, y, self.constant((outputs,))))
        y = self.builder.map(X + Y, y, rows) if outputs == width else y
        return self.builder.reshape(y, (*y.shape, 1, 1)) if flat else self.builder.transpose(y, (0, 3, 1, 2))

    def to_pixels(self, x):
        return self.builder.transpose(x, (0, 2, 3, 1))

    def activation(self, x):
        return self.spelled(self.random.choice(ACTIVATIONS), x)

    def affine(self, x):
        shape = (x.shape[1], 1, 1) if self.chance(0.75) else [size if self.chance(0.4) else 1 for size in x.shape]
        return self.spelled(self.random.choice(AFFINES), x, self.constant(shape), self.constant(shape))

    def prelu(self, x):
        return self.builder.map(call("leaky_relu", X, Y), x, self.constant((x.shape[1], 1, 1)))

    def binary(self, x):
        fitting = [y for y in self.images if all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape))]
        return self.spelled(self.random.choice(BINARIES), x, self.random.choice(fitting))

    def spelled(self, expr, *inputs):
        """As one node, or as a node for each function."""

        def spell(part):
            if not part.operands:
                return inputs[int(part.value)] if part.function == "arg" else self.builder.constant(part.value)
            operands = [spell(operand) for operand in part.operands]
            return self.builder.map(call(part.function, *map(ops.arg, range(len(operands)))), *operands)

        return spell(expr) if self.chance(0.5) else self.builder.map(expr, *inputs)

    def gate(self, x):
        """Squeeze and excite."""
        scale = self.conv(self.builder.reduce("mean", x, (2, 3)), Window(), x.shape[1])
        return self.builder.map(X * Y, x, self.builder.map(call("sigmoid", X), scale))

    def pad(self, x):
        widths = [[self.random.randint(0, 2) * (axis > 1 or self.chance(0.1)) for _ in range(2)] for axis in range(4)]
        padded = self.builder.pad(x, widths, self.random.choice([0, 0, 0, -1.5]))
        return self.random.choice([self.conv, self.avg_pool, self.max_pool, self.activation])(padded)

    def max_pool(self, x):
        floor = self.random.choice([-math.inf, -ops.FLT_MAX])
        indices = self.indices and self.chance(0.3)
        op = ops.MaxPool(self.window(dilated=False), skip_nan=self.chance(0.3), floor=floor, indices=indices)
        return self.with_indices(op, x)

    def channel_max(self, x):
        op = ops.ChannelMax(self.random.randint(1, x.shape[1]), indices=self.indices and self.chance(0.3))
        return self.with_indices(op, x)

    def with_indices(self, op, x):
        values, *indices = self.builder.add(op, x)
        self.outputs += indices
        return values

    def avg_pool(self, x):
        window = self.window(dilated=False)
        counted = self.chance(0.5)
        margins = tuple((axis.before * counted, axis.after * counted) for axis in window)
        return self.builder.apply(ops.AvgPool(window, margins), x)

    def concat(self, x):
        axis = self.random.choice([1, 1, 1, 0, 2, 3])
        fitting = [y for y in self.images if all(x.shape[other] == y.shape[other] for other in {0, 1, 2, 3} - {axis})]
        return self.builder.concat(self.random.sample([x, *self.random.choices(fitting, k=2)], 2), axis)

    def slice(self, x):
        axis = self.random.choice([1, 1, 0, 2, 3])
        start, last = sorted(self.random.choices(range(x.shape[axis]), k=2))
        x = self.builder.slice(x, {axis: slice(start, last + 1, self.random.choice([1, 1, 2]))})
        return self.builder.slice(x, {self.random.randrange(4): slice(None, None, -1)}) if self.chance(0.2) else x

    def transpose(self, x):
        return self.builder.transpose(x, self.random.sample(range(4), 4))

    def reshape(self, x):
        return self.builder.reshape(self.builder.reshape(x, (x.size,)), self.random.sample(x.shape, 4))

    def shuffle(self, x):
        if self.chance(0.3):
            return composites.space_to_depth(self.builder, x, 2, channels_first=self.chance(0.5))
        if self.chance(0.5):
            return composites.depth_to_space(self.builder, x, (2, 2), channels_first=self.chance(0.5))
        grouped = self.builder.reshape(x, (x.shape[0], 2, x.shape[1] // 2, *x.shape[2:]))
        return self.builder.reshape(self.builder.transpose(grouped, (0, 2, 1, 3, 4)), x.shape)

    def reduce(self, x):
        kind = self.random.choice(["sum", "mean", "max", "min", "prod"])
        axes = self.random.sample(range(4), self.random.randint(1, 2))
        count = math.prod(x.shape[axis] for axis in axes)
        tamed = {"sum": X / count, "prod": 1 + call("tanh", X) / count}.get(kind, X)
        return self.builder.reduce(kind, self.builder.map(tamed, x), axes)

    def softmax(self, x):
        return composites.softmax(self.builder, x, [self.random.choice([1, 1, 2, 3])])

    def resize(self, x):
        tables = []
        for axis in self.random.choice([(2, 3), (2, 3), (1,), (3,)]):
            size, outputs = x.shape[axis], self.random.choice([2 * x.shape[axis], self.random.randint(1, 12)])
            centres = (np.arange(outputs) + 0.5) * size / outputs
            options = [
                resizing.nearest(axis, size, centres.astype(int)),
                resizing.linear(axis, size, centres - 0.5),
                resizing.filtered(axis, size, centres - 0.5, -0.75, exclude_outside=False),
                resizing.adaptive_average(axis, size, outputs),
                resizing.border(axis, size, 2, 1, "reflect"),
            ]
            tables.append(self.random.choice(options))
        return self.builder.resample(x, tables)

    def matmul(self, x):
        turned = self.builder.transpose(self.builder.map(call("tanh", X) / x.shape[3], x), (0, 1, 3, 2))
        product = self.builder.apply(ops.MatMul(), x, turned)
        if self.random.random() < 0.5:  # as attention adds a mask, along rows, columns or both
            shape = tuple(self.random.choice([1, size]) for size in product.shape)
            mask = np.linspace(-1, 1, math.prod(shape), dtype=np.float32).reshape(shape)
            product = self.builder.map(call("relu", X / 2 + Y), product, self.builder.constant(mask))
        return product

    def lrn(self, x):
        return composites.local_response_norm(self.builder, x, (2, 2), scale=0.1, bias=1, power=0.75)


class NetworkMaker(GraphMaker):
    def graph(self, steps):
        pick, between = self.random.choice, self.random.randint
        shape = (pick([1, 1, 1, 2]), pick([1, 3, 3, 4, 24]), between(8, 230), between(8, 230))
        x = self.unit(self.builder.input("x", shape), pick([8, 16, 24, 32, 64]), pick([3, 5, 7]), pick([1, 2, 2]))
        kinds = [self.basic, self.inverted, self.inverted, self.fire, self.cross_stage, self.shuffled]
        kinds += [self.pyramid, self.hourglass, self.downsample]
        for _ in range(steps):
            x = pick(kinds)(x if x.size < 2**20 else self.downsample(x))
            self.outputs += [x] * self.chance(0.15)
        if self.chance(0.3):
            self.outputs.append(self.softmax(self.unit(self.builder.reduce("mean", x, (2, 3)), 10)))
        return self.builder.finish({f"y{index}": tensor for index, tensor in enumerate([x, *self.outputs])})

    def same(self, x, kernel, stride=1):
        return Window(*(Axis(kernel, stride).same(size) for size in x.shape[2:]))

    def unit(self, x, channels, kernel=1, stride=1, groups=1, *, activated=True):
        """Convolution, batch norm and an activation."""
        weight = self.weights(channels, x.shape[1] // groups, kernel, kernel)
        y = self.builder.conv(x, weight, self.bias(channels), self.same(x, kernel, stride), groups)
        y = self.builder.map(X * Y + Z, y, self.constant((channels, 1, 1)), self.constant((channels, 1, 1)))
        return self.spelled(self.random.choice(ACTIVATIONS[:4]), y) if activated else y

    def basic(self, x):
        y = self.unit(self.unit(x, self.random.choice([16, 32, 64]), 3), x.shape[1], 3, activated=False)
        return self.builder.map(call("relu", X + Y), x, y)

    def inverted(self, x):
        wide, stride = min(x.shape[1] * self.random.choice([1, 3, 6]), 192), self.random.choice([1, 1, 2])
        y = self.unit(self.unit(x, wide), wide, self.random.choice([3, 3, 5]), stride, wide)
        y = self.unit(self.gate(y) if self.chance(0.3) else y, x.shape[1], activated=False)
        return self.builder.map(X + Y, x, y) if stride == 1 else y

    def fire(self, x):
        squeezed = self.unit(x, 16)
        return self.builder.concat([self.unit(squeezed, self.random.choice([12, 32]), size) for size in (1, 3)], 1)

    def halves(self, x):
        middle = x.shape[1] // 2
        return [self.builder.slice(x, {1: part}) for part in (slice(middle), slice(middle, None))]

    def cross_stage(self, x):
        kept, changed = self.halves(x)
        return self.unit(self.builder.concat([self.basic(changed), changed, kept], 1), x.shape[1])

    def shuffled(self, x):
        kept, changed = self.halves(x)
        channels = kept.shape[1]
        changed = self.unit(self.unit(self.unit(changed, channels), channels, 3, groups=channels), channels)
        pairs = self.builder.reshape(self.builder.concat([kept, changed], 1), (x.shape[0], 2, *kept.shape[1:]))
        return self.builder.reshape(self.builder.transpose(pairs, (0, 2, 1, 3, 4)), x.shape)

    def pyramid(self, x):
        pooled = [self.builder.apply(ops.MaxPool(self.same(x, size)), x) for size in (5, 9)]
        return self.unit(self.builder.concat([*pooled, x], 1), 48)

    def hourglass(self, x):
        low = self.downsample(x)
        tables = [resizing.nearest(axis, low.shape[axis], np.arange(x.shape[axis]) // 2) for axis in (2, 3)]
        return self.unit(self.builder.concat([self.builder.resample(low, tables), x], 1), 32, 3)

    def downsample(self, x):
        if self.chance(0.3):
            return self.unit(x, self.random.choice([40, 128]), 3, 2)
        pool = self.random.choice([ops.MaxPool, ops.MaxPool, ops.AvgPool])
        return self.builder.apply(pool(self.same(x, self.random.choice([2, 3]), 2)), x)
