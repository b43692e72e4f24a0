"""`torch.compile(backend="layergen")` against PyTorch itself. Any warning is an error, so a kernel must have run."""

import gc
import pkgutil
import tomllib
import warnings
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error:layergen")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(module, **settings):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    backend = pkgutil.resolve_name(project["entry-points"]["torch_dynamo_backends"]["layergen"])
    return torch.compile(module, backend=backend, **settings)


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)).eval()


def assert_same(fast, module, *inputs, atol=1e-5):
    torch.testing.assert_close(fast(*inputs), module(*inputs), check_stride=True, atol=atol, rtol=1e-5)


def test_every_change_of_a_weight_is_seen():
    module, x = network(), torch.randn(2, 3, 8, 8)
    conv, norm, _ = module
    fast, other = compiled(module), compiled(lambda x: conv(x) + 1)
    changes = [
        lambda: None,
        lambda: conv.weight.mul_(2),
        lambda: conv.weight.data[1, 2, 0, 1].add_(3),
        lambda: norm.running_mean.data.sub_(1),
        lambda: module.load_state_dict(network().state_dict()),
        lambda: setattr(conv.weight, "data", torch.randn(4, 3, 3, 3)),
        lambda: setattr(conv, "bias", nn.Parameter(torch.randn(4))),
        lambda: setattr(norm, "running_var", torch.rand(4) + 1),
        lambda: (conv.weight.data.neg_(), other(x)),  # which marks the weight again
    ]
    for change in changes:
        change()
        assert_same(fast, module, x)
    view = conv.bias.detach().numpy()
    for _ in range(2):
        view += 1
        assert_same(fast, module, x)
    conv.share_memory()
    assert_same(fast, module, x)


def test_instances_keep_their_own_kernels(monkeypatch):
    from layergen.dynamo import weights

    modules, x = [network(), network()], torch.randn(2, 3, 8, 8)
    pairs = [(compiled(module), module) for module in modules]
    for fast, module in pairs * 2:
        assert_same(fast, module, x)
    monkeypatch.setattr(weights, "_bits", None)  # nothing is read or copied again
    monkeypatch.setattr(weights.Snapshot, "__init__", None)
    for fast, module in pairs:
        assert_same(fast, module, x)

    def snapshots():
        gc.collect()
        return sum(type(each) is weights.Snapshot for each in gc.get_objects())

    before = snapshots()
    modules[1][0].weight.data = torch.zeros(4, 3, 3, 3)
    assert snapshots() == before - 1


def test_layouts_sizes_and_options():
    module, x = network(), torch.randn(2, 3, 8, 16)
    fast = compiled(module, options={"precision": "16bit", "threads": 1})
    for given in x[..., ::2], x.contiguous(memory_format=torch.channels_last), torch.randn(3, 3, 5, 6):
        with torch.inference_mode():
            assert_same(fast, module, given, atol=1e-2)
    x.resize_(10000)
    with pytest.raises(Exception, match="a key of options"):
        compiled(lambda x: x + 1, options={"precison": "16bit"})(x)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_one_kernel_serves_dynamic_shapes(monkeypatch, memory_format):
    from layergen import api

    shapes, real, layers = [], api.compile, network()
    monkeypatch.setattr(api, "compile", lambda model, shape, **rest: shapes.append(shape) or real(model, shape, **rest))

    def function(x):
        y = layers(x)
        return y / x.shape[2], y.flatten(2).transpose(1, 2) + 1, y.mean()

    fast = compiled(function)
    for size in (8, 9), (10, 7), (5, 21), (12, 12):
        assert_same(fast, function, torch.randn(2, 3, *size).contiguous(memory_format=memory_format))
    assert [shape["input"].count(None) for shape in shapes] == [0, 2]


def test_graph_breaks_numbers_and_scalars():
    linear = nn.Linear(4, 4)

    @torch.no_grad()
    def function(x, scale):
        y = linear(x).t() * scale
        total = y.sum()
        return {"y": y + total if total > 0 else y - total, "rows": x.shape[0] * 2, "best": y.argmax(0)}

    fast = compiled(function, dynamic=True)
    with torch.enable_grad():
        for rows, scale in (3, 0.5), (3, -1.5), (5, 0.5):
            assert_same(fast, function, torch.randn(rows, 4), scale)


def test_an_input_that_changes_in_place():
    def function(x, y, mask):
        return x.relu_(), torch.where(mask, x + y, 0)

    fast, mask, x = compiled(function), torch.rand(3, 4) > 0.5, torch.randn(3, 4)
    given = x.clone()
    results = fast(given, x, mask)
    assert results[0] is given
    torch.testing.assert_close(results, function(x.clone(), x, mask))
    given = x.clone()
    with pytest.warns(UserWarning, match="shares memory"):
        torch.testing.assert_close(fast(given, given[:], mask), function(x, x[:], mask))


def test_fused_transformer_layers():
    first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    second = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval()
    for parameter in (*first.parameters(), *second.parameters()):
        parameter.normal_(std=0.5)

    def function(x):
        return second(first(x)), *first.self_attn(x, x, x)

    assert_same(compiled(function), function, torch.randn(2, 5, 8))


def test_gradients_and_training_stay_in_pytorch():
    module, twin, x = network().train(), network().train(), torch.randn(2, 3, 8, 8)
    twin.load_state_dict(module.state_dict())
    fast = compiled(module)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients") as caught:
        for each in fast, twin:
            for given in x, x[:1]:
                each(given).sum().backward()
    assert len(caught) == 1
    torch.testing.assert_close(module[0].weight.grad, twin[0].weight.grad)
    with pytest.warns(UserWarning, match="in place"):
        assert_same(fast, twin, x)
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.linalg.inv(x) + 1, "linalg_inv"),
        (lambda x: (x.t(), x + 1), "a view"),
        (lambda x: x.double() + 1, "float32"),
        (lambda x: x + torch.rand_like(x), "rand"),
    ],
)
def test_the_rest_runs_in_pytorch_with_one_warning(function, cause):
    fast, results = compiled(function), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for each in fast, fast, function:
            torch.manual_seed(0)
            results.append((each(x := torch.rand(3, 3)), x))
    assert [cause in str(warning.message) for warning in caught if "layergen" in str(warning.message)] == [True]
    torch.testing.assert_close(results[:2], results[2:] * 2)
