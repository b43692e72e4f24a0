"""Times `torch.compile` with layergen beside Inductor and eager PyTorch.

python benchmarks/torch_compile.py [--threads 1] [--seconds 1] [NETWORK ...]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import workloads

NETWORKS = ("resnet18", "efficientnet-b0", "vit-tiny", "tiny")


def network(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """`tiny` does next to no work, and so shows the cost of a call."""
    torch.manual_seed(0)
    if name == "tiny":
        return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval(), torch.randn(1, 8)
    build, shape = workloads.NETWORKS[name]
    return workloads.seeded(build()), torch.randn(shape)


def medians(engines: dict[str, Callable], x: torch.Tensor, seconds: float) -> dict[str, float]:
    """The engines take turns, so that all meet the same machine."""
    times: dict[str, list[float]] = {name: [] for name in engines}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for name, engine in engines.items():
            for _ in range(3):
                start = time.perf_counter()
                engine(x)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each network")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    for name in options.networks:
        torch.compiler.reset()
        module, x = network(name)
        engines = {
            "eager": module,
            "inductor": torch.compile(module),
            "frozen": torch.compile(module, options={"freezing": True}),  # which no longer sees the weights change
            "layergen": torch.compile(module, backend="layergen"),
            "16bit": torch.compile(module, backend="layergen", options={"precision": "16bit"}),
        }
        expected = module(x)
        for key, engine in engines.items():
            with torch._inductor.config.patch(freezing=key == "frozen"):  # Dynamo reads it too
                torch.testing.assert_close(engine(x), expected, rtol=0, atol=1e-2 * expected.abs().max().item())
        times = medians(engines, x, options.seconds)
        print(f"{name:24}", *(f"{key} {1e3 * value:.3f} ms " for key, value in times.items()), flush=True)


if __name__ == "__main__":
    main()
