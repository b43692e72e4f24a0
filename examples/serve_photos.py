"""Runs photos of any size through an image-to-image network, over HTTP. The network is compiled once.

    python examples/serve_photos.py super_resolution.onnx --port 8000
    curl --data-binary @dog.jpg http://127.0.0.1:8000 --output large.png

The network takes RGB from 0 to 1, and gives RGB or grey in the same range. The server listens on this machine only.
"""

import argparse
import io
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image, ImageOps

import layergen as lg

MOST_BYTES = 2**26
MOST_PIXELS = 7680 * 4320  # memory follows the size, so a service sets its own limit


def transformed(kernel: lg.Kernel, photo: bytes) -> bytes:
    image = Image.open(io.BytesIO(photo))
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"the photo is {image.width} by {image.height}; expected at most {MOST_PIXELS} pixels")
    (y,) = kernel(np.asarray(ImageOps.exif_transpose(image).convert("RGB"))[None])
    pixels = np.rint(255 * y.clip(0, 1)).astype(np.uint8)
    Image.fromarray(pixels[..., 0] if y.shape[2] == 1 else pixels).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def make_server(kernel: lg.Kernel, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= MOST_BYTES:
                    raise ValueError(f"expected a photo of at most {MOST_BYTES} bytes")
                self.reply(HTTPStatus.OK, "image/png", transformed(kernel, self.rfile.read(length)))
            except (OSError, ValueError, Image.DecompressionBombError, lg.SpecError) as error:
                self.reply(HTTPStatus.BAD_REQUEST, "text/plain; charset=utf-8", f"{error}\n".encode())

        def reply(self, status: HTTPStatus, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX, ncnn or Darknet file")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    options = parser.parse_args()
    try:
        # Each request has a thread of its own, and all share the one kernel.
        kernel = lg.compile(lg.preprocess(lg.load(options.model)), (1, None, None, 3), layout="NHWC")
        if [port.shape[3:] for port in kernel.signature.outputs] not in ([(1,)], [(3,)]):
            parser.error("expected a network whose one output is an image of 1 or 3 channels")
        server = make_server(kernel, options.port)
    except (OSError, lg.Error) as error:
        parser.error(str(error))
    print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
