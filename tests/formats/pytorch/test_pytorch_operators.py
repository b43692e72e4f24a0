"""ATen's operators as users write them, against PyTorch, at the example's shape and at others."""

import pytest
from onnx_models import assert_close, evaluate, noise
from open_graphs import sizes_taken
from torch_models import F, Net, assert_same, in_torch, nn, torch

import layergen as lg

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own
X = noise(2, 4, 8, 8)


def arithmetic(x):
    return (
        *(x % 0.75, x // -0.75, torch.div(x, 0.25, rounding_mode="trunc"), 2**x, 1 - x, torch.sub(x, x * x, alpha=2)),
        *(x.clamp(min=0), x.masked_fill(x < 0, 1), ((x > 0) & (x < 1) | ~(x > -1)).float(), x * (x.relu() != 0)),
        *(F.softplus(x, 2, 1), F.elu(x, 0.5), F.celu(x, 2), F.threshold(x, 0.1, 3), F.rrelu(x), F.logsigmoid(x)),
        x + torch.linspace(-1, 1, x.shape[3]),
        x * x.shape[2] ** -0.5 + torch.arange(1, x.shape[3] + 1) / x.shape[3],
    )


def reductions(x):
    return (
        *(x.max(1).values, x.min(), x.amax((2, 3)), x.std(1), x.var((2, 3), unbiased=False), *torch.var_mean(x, 1)),
        *(x.norm(3, 1), F.normalize(x), (x > 1).any(1).float(), x.log_softmax(2), x - x.mean(0)),
        *(
            F.layer_norm(x, x.shape[2:]),
            F.group_norm(x, 2),
            F.instance_norm(x),
            F.batch_norm(x, None, None, training=True),
        ),
    )


def movement(x):
    return (
        *(x[:, [2, 0]], x[:, [2, 0], :, [1, -1]], x[:, :, 1:-1, ::3], x.flip(1, 3), x.roll((1, -2), (2, 3))),
        *(x.repeat(1, 2, 1, 2), x.narrow(2, -3, 2), *x.split(3, 1), x.unfold(2, 3, 2), torch.stack(x.unbind(1), -1)),
        *(F.pad(x, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate", "circular")),
        F.pad(x, (1, -2, 0, 0, 1, 0), value=2),
    )


def windows(x):
    return (
        *(F.avg_pool2d(x, 3, 2, 1, True, counted) for counted in (True, False)),
        *(F.avg_pool2d(x, 3, 2, 1, True, divisor_override=5), F.avg_pool3d(x, 2, 2, 1), F.max_pool2d(x[0], 2)),
        *(pool(x, size) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in (1, 2, 3)),
        *(F.interpolate(x, None, 1.05, mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.interpolate(x, (5, 13), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "area")),
    )


def attention(x):
    attend = F.scaled_dot_product_attention
    return (
        attend(x, x, x, is_causal=True),
        attend(x, x, x, x[..., :1] > 0),  # masks whole rows
        attend(x, x, x, x[..., :1], scale=0.2),
        attend(x, x[:, :2], x[:, 2:], enable_gqa=True),
    )


def selections(x):
    best, order = x.topk(3, 2)
    images = torch.arange(x.shape[0])[:, None, None]
    return (
        *(best, x.gather(2, order), x.topk(2, 1, largest=False).values, x.argmin().float(), x.max(1).indices.float()),
        *(
            F.embedding(x.argmax(1), torch.eye(4)),
            x[images, x.argmax(1)[:, :2, :3]],
            x.cumsum(2),
            (order // 3 + order % 3).float(),
        ),
    )


def sampling(x):
    grid = x[:, :2].permute(0, 2, 3, 1)
    return (
        *(
            F.grid_sample(x, grid, mode, outside, aligned)
            for mode, outside, aligned in [("nearest", "border", True), ("bicubic", "reflection", False)]
        ),
        *(
            F.interpolate(x, size, factor, mode, aligned, antialias=True)
            for mode, size, factor, aligned in [("bicubic", (3, 20), None, True), ("bilinear", None, 0.6, False)]
        ),
    )


def decomposed(x):
    return torch.einsum("bchw,bdhw->bcd", x, x), x.tril(), F.glu(x, 1), F.hardshrink(x)


def edits(x):
    a, b, c, d, e, f = (x * factor for factor in range(1, 7))
    F.relu(a[:, :2], inplace=True)
    b.chunk(2, 1)[0].relu_()
    c.view(-1).add_(1)
    d[..., ::2] *= 3
    e[:, [2, 0]] = x[:, :2]
    e[e > 1] = 0
    earlier = f.transpose(2, 3)
    f[:, 0] = 1
    return a, b, c, d, e, earlier


# A divisor of its own, a head's depth and a strided assignment each tie an axis.
OPEN_AXES = {windows: (0,), attention: (0, 2), edits: (0, 2)}


@pytest.mark.parametrize(
    "function", [arithmetic, reductions, movement, windows, attention, selections, sampling, decomposed, edits]
)
def test_operators(function):
    module = Net(function)
    model = lg.from_torch(module, X)
    assert_same(model, module, X.shape, (3, 4, 11, 14))
    assert sizes_taken(model, X.shape, OPEN_AXES.get(function, (0, 2, 3)))


def test_windows_at_open_sizes():
    module = Net(lambda x: windows(x)[:2] + windows(x)[4:])
    assert sizes_taken(lg.from_torch(module, X), X.shape)


def test_an_open_batch_includes_one():
    module = Net(lambda x: x.flatten(2).transpose(1, 2).reshape(len(x), -1, 2).softmax(2))
    kernel = lg.compile(lg.from_torch(module, X[:1]), (None, 4, None, None))
    for x in noise(1, 4, 3, 5), noise(3, 4, 9, 2):
        assert_close(kernel(x), in_torch(module, x))


def assigned(x):
    y = x * 2
    y[:, 1:3] = x[:, :2]
    y[..., 1:-1] = 5
    y[:, :, 2:, :2] = x[:, :, :-2, 1:3]
    return y


def anchors(x):
    rows, columns = torch.meshgrid(torch.arange(x.shape[2]) + 0.5, torch.arange(x.shape[3]) + 0.5, indexing="ij")
    return x.flatten(2)[:, :2] + torch.stack((columns, rows)).view(2, -1), x.tril(1), x.triu(), x * x.shape[3] ** -0.25


def same_padding(x):
    rows, columns = ((size + 1) // 2 * 2 + 1 - size for size in x.shape[2:])
    y = F.max_pool2d(F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)), 3, 2)
    return x + F.interpolate(y, x.shape[2:], mode="bilinear") * y.mean((2, 3), keepdim=True)


def best_few(x):
    width = x.shape[3]  # a tensor while it is traced
    count = width.clamp(max=6) if torch.is_tensor(width) else min(width, 6)  # as RT-DETR picks its queries
    return x.topk(count).values + torch.ones(1, 1, 1, 1).repeat(1, 1, 1, count)


def same_padding_in_floats(x):
    """As timm's ports of TensorFlow's networks have it."""
    for _ in range(7):
        rows, columns = ((((size + torch.zeros(())) / 2).ceil() * 2 + 1 - size).clamp(min=0) for size in x.shape[2:])
        margins = [part.long() for total in (columns, rows) for part in (total // 2, total - total // 2)]
        x = F.max_pool2d(F.pad(x, margins), 3, 2)
    return x


def ends(x):
    y = F.max_pool2d(x, 2)
    return y - y[:, :, -1:] + y[..., :1]


@pytest.mark.parametrize("function", [assigned, anchors, same_padding, same_padding_in_floats, best_few, ends])
def test_onnx_exports_with_dynamic_axes(function, tmp_path):
    module, axes = Net(function), {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"input_names": ["x"], "dynamic_axes": axes, "dynamo": False, "opset_version": 17}
    torch.onnx.export(module, (torch.tensor(X),), tmp_path / "net.onnx", **options)
    kernel = lg.compile(lg.load(tmp_path / "net.onnx"), (None, 4, None, None), typical=X.shape)
    for x in X, noise(1, 4, 3, 21), noise(3, 4, 18, 5):
        assert_close(kernel(x), in_torch(module, x))


@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.LSTM, {"proj_size": 3}), (nn.GRU, {"bias": False})],
)
def test_recurrent_layers(kind, options):
    torch.manual_seed(0)
    layer = kind(4, 5, 2, bidirectional=True, batch_first=kind is nn.GRU, **options)
    module = Net(lambda x, layer: tuple(torch.utils._pytree.tree_leaves(layer(x))), layer)
    assert_same(lg.from_torch(module, noise(2, 3, 4)), module, (2, 3, 4))


def test_transformer_layer():
    torch.manual_seed(0)
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    assert_same(lg.from_torch(module, noise(1, 5, 8)), module, (1, 5, 8), (3, 7, 8))


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.InstanceNorm2d])
@pytest.mark.parametrize("tracked", [False, True])
def test_norms_use_the_statistics_that_pytorch_does(kind, tracked, tmp_path):
    module = kind(4, track_running_stats=tracked)
    module(torch.tensor(X) * 2 + 1)
    assert_same(lg.from_torch(module, X), module, X.shape, (3, 4, 5, 5))
    torch.onnx.export(module.eval(), (torch.tensor(X),), tmp_path / "net.onnx", dynamo=False, opset_version=15)
    assert_close(evaluate(lg.load(tmp_path / "net.onnx"), X), in_torch(module, X))
