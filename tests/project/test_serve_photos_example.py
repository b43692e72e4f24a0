import io
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import onnx
from folders import ROOT
from onnx_models import make_model, node
from PIL import Image


def test_it_serves_photos_of_any_size(tmp_path):
    nodes = [node("MaxPool", "x", "pooled", kernel_shape=[2, 2]), node("Mul", "pooled pooled")]
    onnx.save(make_model(nodes, (1, 3, "height", "width")), tmp_path / "net.onnx")
    command = [sys.executable, ROOT / "examples/serve_photos.py", tmp_path / "net.onnx", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            for size in (2, 2), (31, 50), (90, 7):
                pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
                status, body = post(port, png(pixels))
                expected = np.lib.stride_tricks.sliding_window_view(pixels, (2, 2), (0, 1)).max((3, 4)) ** 2.0 / 255
                assert status == 200
                np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(body))), expected, atol=0.501)
            status, body = post(port, png(pixels[:1]))
            assert status == 400 and b"does not fit" in body
            assert post(port, b"not a photo")[0] == 400
        finally:
            server.kill()


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def post(port, body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/", body)
        response = connection.getresponse()
        return response.status, response.read()
