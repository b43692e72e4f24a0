"""The back end of `torch.compile(module, backend="layergen")`, which PyTorch finds through an entry point."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from torch.fx import GraphModule

from layergen.common import arguments
from layergen.common.options import Options
from layergen.dynamo.compiled import CompiledGraph
from layergen.runtime.threads import resolve_threads
from layergen.targets import host

MACHINE_OPTIONS = ("threads", "target")


def backend(
    graph: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable:
    """`options` are those of `lg.compile`. `mode` is a hint to Inductor, and has no effect.

    Nothing is compiled until the graph is called, when its sizes are known.
    """
    given = dict(options or {})
    for name in given:
        arguments.choice("a key of options", name, [*(field.name for field in fields(Options)), *MACHINE_OPTIONS])
    Options(**{name: value for name, value in given.items() if name not in MACHINE_OPTIONS})
    resolve_threads(given.get("threads"))
    host.resolve_target(given.get("target", "native"))
    return CompiledGraph(graph, examples, given).run
