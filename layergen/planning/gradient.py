"""Plans a backward pass. Every tensor stays in the caller's layout, since a copy would undo an addition to dx."""

from layergen.graph import Graph
from layergen.ops import Reshape
from layergen.planning.choice import Chooser
from layergen.planning.plan import Plan, outer_view
from layergen.planning.stages import Stage
from layergen.planning.steps import MemRef, Step


def plan_gradient(graph: Graph, chooser: Chooser) -> Plan:
    """The graph's inputs and output are the C arguments of the same names."""
    layout = chooser.options.layout
    refs = {
        tensor: MemRef.fresh(outer_view(tensor, layout), name)
        for name, tensor in (*graph.inputs.items(), *graph.outputs.items())
    }
    steps = []
    for node in graph.nodes:
        sources, (result,) = tuple(refs[tensor] for tensor in node.inputs), node.outputs
        if isinstance(node.op, Reshape) and (reshaped := sources[0].reshaped(result.shape)):
            refs[result] = reshaped
            continue
        destination = refs.setdefault(result, MemRef.fresh(outer_view(result, layout)))
        problem = chooser.problem(node.op, tuple(source.view for source in sources), (destination.view,))
        steps.append(Step(chooser.ranked(problem)[0], sources, (destination,), node.label))
    return Plan(tuple(Stage((step,)) for step in steps), chooser)
