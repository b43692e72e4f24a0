"""Takes a photo through the first convolution and max pool of a trained ResNet-18, and prints the C and the speed.

pip install ".[examples]"
python examples/first_layers.py photo.jpg
"""

import argparse
import sys
import timeit
from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors import safe_open

import layergen as lg
from layergen.detection.photos import pixels, to_image

REPOSITORY = "timm/resnet18.a1_in1k"
SIDE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet
BATCH_NORM_EPSILON = 1e-5


def network_input(photo: str) -> np.ndarray:
    """The middle of the photo, normalised, as 1 x 3 x 224 x 224."""
    square = ImageOps.fit(to_image(pixels(photo), "RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC)
    normalised = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None])


def trained_weights() -> tuple[np.ndarray, np.ndarray]:
    """The convolution's weight and bias, with its batch norm folded in."""
    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy") as file:
        names = "conv1.weight", "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var"
        weight, gamma, beta, mean, variance = (file.get_tensor(name).astype(np.float64) for name in names)
    scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
    return weight * scale[:, None, None, None], beta - mean * scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-source", action="store_true", help="leave out the C")
    options = parser.parse_args()

    x = network_input(options.photo)
    conv = lg.Conv2d(3, 64, 7, stride=2, padding=3, activation="relu")
    model = lg.Sequential([(conv, *trained_weights()), lg.MaxPool2d(3, stride=2, padding=1)])
    stem = lg.compile(model, x.shape, threads=options.threads)

    y = stem(x)
    (error,) = stem.check(x).values()
    seconds = np.median(timeit.repeat(partial(stem, x, out=y), number=10, repeat=30)) / 10

    if not options.no_source:
        print(stem.source)
    print(stem.plan, end="\n\n")
    print(f"{x.shape} -> {y.shape}; the worst difference from NumPy is {error:.1e} of the largest value")
    print(f"{seconds * 1e6:.0f} us a call, {stem.plan.flops / seconds / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    try:
        main()
    except (lg.Error, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
