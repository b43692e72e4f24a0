"""`from_torch`, and files from PyTorch's two exporters."""

import pickle

import pytest
from onnx_models import assert_close, evaluate, noise, run_onnxruntime
from torch_models import F, Net, in_torch, nn, torch

import layergen as lg

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own


def yolov5_head(x, conv):
    batch, _, height, width = x.shape
    y = conv(x).view(batch, 3, 7, height, width).permute(0, 1, 3, 4, 2).contiguous().sigmoid()
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + torch.stack((columns, rows), 2).float()) * 8
    y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 13
    return y.view(batch, -1, 7)


def yolov8_head(x, conv, expectation):
    boxes, scores = conv(x).flatten(2).split((16, 5), 1)
    distances = expectation(boxes.view(x.shape[0], 4, 4, -1).transpose(2, 1).softmax(1)).view(x.shape[0], 4, -1)
    near, far = distances.chunk(2, 1)
    return torch.cat(((far - near) / 2, near + far, scores.sigmoid()), 1)


def yolo11_attention(x, qkv, position):
    batch, _, height, width = x.shape
    query, key, value = qkv(x).view(batch, 2, 8, height * width).split([2, 2, 4], dim=2)
    weights = (query.transpose(-2, -1) @ key * 0.7).softmax(dim=-1)
    return (value @ weights.transpose(-2, -1)).reshape(x.shape) + position(value.reshape(x.shape))


def focus_and_pyramid(x, conv):
    y = F.silu(conv(torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)))
    return F.interpolate(torch.cat([y, F.max_pool2d(y, 5, 1, 2)], 1), scale_factor=2.0)


def shuffle_unit(x, conv, norm):
    kept, changed = x.chunk(2, dim=1)
    y = torch.cat((kept, F.hardswish(norm(conv(changed)))), 1)
    y = y.view(y.shape[0], 2, 4, *y.shape[2:]).transpose(1, 2).reshape(y.shape)
    return y * F.hardsigmoid(y.mean((2, 3), keepdim=True))


def convnext_block(x, conv, norm, widen, narrow):
    return x + narrow(F.gelu(widen(norm(conv(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)


def unet(x, up, norm):
    low = F.max_pool2d(x, 3, 2)
    high = up(low)
    high = F.pad(high, [1, x.shape[3] - high.shape[3] - 1, 0, x.shape[2] - high.shape[2]])
    return norm(torch.cat([high, F.interpolate(low, x.shape[2:], mode="bilinear", align_corners=True)], 1))


def networks():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(4)
    norm(torch.randn(2, 4, 3, 3) * 5 + 3)
    depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
    return {
        "yolov5": Net(yolov5_head, nn.Conv2d(8, 21, 1)),
        "yolov8": Net(yolov8_head, nn.Conv2d(8, 21, 1), nn.Conv2d(4, 1, 1, bias=False)),
        "yolo11": Net(yolo11_attention, nn.Conv2d(8, 16, 1), depthwise),
        "focus": Net(focus_and_pyramid, nn.Conv2d(32, 8, 1)),
        "shuffle": Net(shuffle_unit, nn.Conv2d(4, 4, 1), norm),
        "convnext": Net(convnext_block, depthwise, nn.LayerNorm(8), nn.Linear(8, 16), nn.Linear(16, 8)),
        "unet": Net(unet, nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(3, 12)),
        "super-resolution": nn.Sequential(
            nn.Conv2d(8, 12, 3, padding=1), nn.PReLU(12), nn.PixelShuffle(2), nn.Upsample(None, 1.5, "bicubic")
        ),
        "style": nn.Sequential(nn.ReflectionPad2d(2), nn.Conv2d(8, 4, 5), nn.InstanceNorm2d(4, affine=True), nn.Mish()),
        "sequence": nn.Sequential(nn.Flatten(2), nn.Conv1d(8, 4, 5, 2), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(1)),
        "classifier": nn.Sequential(nn.AvgPool2d(3, 2, 1), nn.Dropout(), nn.Flatten(), nn.Linear(240, 5)),
    }


def everything():
    return Net(lambda x, *parts: tuple(part(x) for part in parts), *networks().values())


X = noise(1, 8, 10, 12)
BATCH = noise(3, 8, 10, 12, seed=1)


@pytest.mark.parametrize("name", networks())
def test_from_torch_at_any_batch_size(name):
    module = networks()[name]
    model = lg.from_torch(module, torch.from_numpy(X))
    assert model.declared_shapes() == {"input": X.shape}
    for x in (X, BATCH):
        assert_close(evaluate(model, x), in_torch(module, x))


@pytest.mark.parametrize("name", ["yolov5", "yolov8", "unet", "style"])
def test_from_torch_at_another_image_size(name):
    module, x = networks()[name], noise(2, 8, 15, 9)
    assert_close(evaluate(lg.from_torch(module, X), x), in_torch(module, x))


def test_compiled():
    module = everything()
    model = pickle.loads(pickle.dumps(lg.from_torch(module, X)))
    assert_close(lg.compile(model)(X), in_torch(module, X))


@pytest.mark.parametrize("opset", [11, 13, 17, None])
def test_exported_files(opset, tmp_path):
    """None is the torch.export-based exporter, at its own opset."""
    if opset is None:
        pytest.importorskip("onnxscript")
    module = everything().eval()
    path = tmp_path / "net.onnx"
    torch.onnx.export(module, (torch.from_numpy(X),), path, dynamo=opset is None, opset_version=opset, verbose=False)
    assert_close(evaluate(lg.load(path), X), in_torch(module, X))


def test_several_inputs_and_outputs():
    module = Net(lambda a, b: (a + b, a * b))
    model = lg.from_torch(module, (X, X))
    assert (model.inputs, model.outputs) == (("input0", "input1"), ("output0", "output1"))
    assert_close(evaluate(model, X, 2 * X), in_torch(module, X, 2 * X))


def test_an_unused_input_keeps_its_place():
    model = lg.from_torch(Net(lambda a, b: -b), (X, X))
    assert model.inputs == ("input0", "input1")
    assert_close(evaluate(model, X, 2 * X), [-2 * X])


def test_the_module_and_the_example_are_left_as_they_were():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(8), nn.Dropout().eval())
    example = torch.tensor(X, requires_grad=True)
    lg.from_torch(module, example)
    assert [part.training for part in module.modules()] == [True, True, True, False]
    assert not module[1].running_mean.any()
    assert (example.detach().numpy() == X).all()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on the input's values"),
        (lambda x: x / x.max().item(), "depends on the input's values"),
        (lambda x: x if torch.equal(x, x.abs()) else -x, "depends on the input's values"),
        (lambda x: x[x > 0], "depends on the input's values"),
        (lambda x: x.sort().values, "aten.sort.default is not supported"),
        (lambda x: F.max_pool1d(x.flatten(1), 2, return_indices=True)[1].float(), "not its indices"),
        (lambda x: x.short().float(), "can only be float32 or bool"),
        (lambda x: x > 0, "other than a tensor of float32"),
        (lambda x: F.dropout(x), "training mode"),
        (lambda x: x * (1.001 if torch.compiler.is_exporting() else 1), "departs from the module"),
        (lambda x: x.view(7), "cannot export Net"),
    ],
)
def test_refusals(function, cause, capfd):
    with pytest.raises(lg.ModelError, match=cause):
        lg.from_torch(Net(function), X)
    assert capfd.readouterr() == ("", "")


def test_bad_arguments():
    with pytest.raises(lg.SpecError, match="module is a str"):
        lg.from_torch("resnet18", X)
    with pytest.raises(lg.SpecError, match="example"):
        lg.from_torch(nn.ReLU(), X.shape)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "mobilenetv2_100.ra_in1k"])
def test_trained_networks(name, tmp_path):
    try:
        module = pytest.importorskip("timm").create_model(name, pretrained=True).eval()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"timm cannot provide {name}: {error}")
    x, path = noise(1, 3, 224, 224), tmp_path / "net.onnx"
    torch.onnx.export(module, (torch.from_numpy(x),), path, dynamo=False)
    assert_close(lg.compile(lg.load(path))(x), run_onnxruntime(path, x))
