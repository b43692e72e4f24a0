"""Where tensors are put, and which copies that takes. Nothing is compiled."""

from dataclasses import replace

import numpy as np
import pytest

from layergen import ops
from layergen.common.dtypes import DType
from layergen.common.options import Options
from layergen.graph import Builder
from layergen.kernels import algorithms
from layergen.kernels.view import View
from layergen.ops import Axis, Window, X, Y
from layergen.planning.chains import _band
from layergen.planning.plan import make_plan
from layergen.targets.host import resolve_target

SAME = Window(Axis(3, before=1, after=1), Axis(3, before=1, after=1))
POINT = Window(Axis(), Axis())


class Net(Builder):
    def __init__(self, *shape):
        super().__init__()
        self.x = self.input("x", shape)

    def layer(self, x, channels, window=POINT):
        return self.conv(x, np.ones((channels, x.shape[1], window.y.kernel, window.x.kernel)), None, window)

    def plan(self, *outputs, layout="NHWC"):
        graph = self.finish({str(index): tensor for index, tensor in enumerate(outputs)})
        return make_plan(graph, resolve_target("avx2@zen5"), 1, Options(layout=layout), {}, algorithms())


def copies(plan):
    return [step for step in plan.steps if step.schedule.title == "copy"]


def test_the_parts_of_a_concatenation_are_computed_in_place():
    net = Net(1, 16, 8, 8)
    plan = net.plan(net.concat([net.layer(net.x, 16), net.layer(net.x, 32)], 1))
    written = [(ref.buffer.space, ref.offset, ref.view.strides[3]) for step in plan.steps for ref in step.outputs]
    assert written == [("output0", 0, 48), ("output0", 16, 48)]
    assert plan.arena_bytes == 0


def test_a_tensor_with_two_destinations_is_copied_once():
    net = Net(1, 16, 8, 8)
    y = net.layer(net.x, 16)
    (copy,) = copies(net.plan(net.concat([y, y], 1)))
    assert (copy.inputs[0].offset, copy.outputs[0].offset) == (0, 16)


def test_slices_and_transposes_are_only_strides():
    net = Net(4, 6, 16)
    (step,) = net.plan(net.map(X * 2, net.transpose(net.slice(net.x, {1: slice(1, 6, 2)}), (1, 0, 2)))).steps
    assert (step.inputs[0].buffer.space, step.inputs[0].offset) == ("input0", 16)
    assert step.inputs[0].view == View((3, 4, 16), (32, 96, 1))


@pytest.mark.parametrize(("order", "expected"), [((0, 1, 2), 0), ((1, 0, 2), 1)])
def test_a_reshape_copies_only_if_strides_cannot_say_it(order, expected):
    net = Net(2, 3, 16)
    assert len(copies(net.plan(net.map(X * 2, net.reshape(net.transpose(net.x, order), (6, 16)))))) == expected


def test_padding_fills_only_the_margins():
    net = Net(5, 7)
    plan = net.plan(net.pad(net.map(X * 2, net.x), [(1, 2), (0, 3)], 9.0))
    assert not copies(plan)
    assert sum(step.outputs[0].view.size for step in plan.steps) == 8 * 10


def test_a_planar_network_changes_layout_at_most_at_its_ends():
    net = Net(1, 64, 14, 14)
    a, b = net.layer(net.x, 64, SAME), net.layer(net.x, 64, SAME)
    plan = net.plan(net.layer(net.map(X + Y, a, b), 64, SAME), layout="NCHW")
    ends = [{copy.inputs[0].buffer.space, copy.outputs[0].buffer.space} - {"arena"} for copy in copies(plan)]
    assert ends == [{"input0"}, {"output0"}]  # both readers of the input share one copy


def test_indices_keep_their_type_through_a_copy():
    net = Net(1, 16, 8, 8)
    values, indices = net.add(ops.MaxPool(SAME, indices=True), net.x)
    plan = net.plan(values, indices, net.transpose(indices, (0, 3, 1, 2)))
    (copy,) = copies(plan)
    assert {ref.view.dtype for ref in (*copy.inputs, *copy.outputs)} == {DType.INT32}
    arithmetic = replace(copy.schedule.problem, op=ops.Elementwise(X * 2, copy.outputs[0].view.shape))
    assert {each.algorithm for each in plan.chooser.ranked(arithmetic)} == {"integers"}


def test_a_chain_keeps_its_band_in_scratch_and_out_of_the_arena():
    net = Net(1, 16, 112, 112)
    plan = net.plan(net.layer(net.layer(net.x, 96), 16))
    (stage,) = plan.stages
    (band,) = stage.bands
    assert plan.arena_bytes == 0
    assert stage.turn_rows * 112 * 96 * 4 <= band.buffer.bytes <= plan.scratch_bytes < band.view.bytes


@pytest.mark.parametrize("order", [None, (0, 2, 3, 1)])
def test_a_band_has_room_for_its_rows(order):
    band = _band(View.dense((2, 5, 40, 9), order, DType.INT32), 3)
    last = np.dot((0, 4, 2, 8), band.view.strides)
    assert band.view.dtype == DType.INT32
    assert 4 * last < band.buffer.bytes < band.view.bytes / 4
