"""Graph to graph: fewer nodes that compute the same outputs. A tensor that survives keeps its identity and value."""

from layergen import ops
from layergen.graph import Graph
from layergen.passes.affine import fold_affine
from layergen.passes.attention import fuse_attention
from layergen.passes.codes import is_quantized, keep_bytes
from layergen.passes.editor import Editor
from layergen.passes.epilogue import fuse_epilogues
from layergen.passes.hoist import hoist_elementwise
from layergen.passes.merge import merge_elementwise
from layergen.passes.movement import simplify_movement
from layergen.passes.nesting import nest_concatenations, rejoin_splits
from layergen.passes.normalization import fuse_normalizations
from layergen.passes.padding import fold_padding
from layergen.passes.raising import raise_quantizations
from layergen.passes.requantizing import simplify_requantizations
from layergen.passes.variance import fuse_variances
from layergen.passes.whole_windows import reduce_whole_windows


def optimize(graph: Graph) -> Graph:
    editor = Editor(simplify_movement(graph.pruned()))
    fold_padding(editor)
    reduce_whole_windows(editor)
    if quantized := is_quantized(graph):
        raise_quantizations(editor)
        editor = Editor(simplify_movement(keep_bytes(editor.finish())))
        raise_quantizations(editor)
        fold_padding(editor)
    fold_affine(editor)
    narrowing = merge_elementwise(editor)
    if narrowing:  # that joined what lies between integers, and this joins those formulas
        merge_elementwise(editor)
    fuse_epilogues(editor)
    while hoist_elementwise(editor):
        fold_affine(editor)
        fuse_epilogues(editor)
        editor = Editor(simplify_movement(editor.finish()))
    if narrowing:
        hoist_elementwise(editor, ops.Elementwise)
        merge_elementwise(editor, narrowing=True)
    fuse_attention(editor)
    fuse_normalizations(editor)
    fuse_variances(editor)
    rejoin_splits(editor)
    nest_concatenations(editor)
    graph = simplify_movement(editor.finish())
    return simplify_requantizations(graph) if quantized else graph
