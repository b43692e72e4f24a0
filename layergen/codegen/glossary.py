"""What the dimensions that many algorithms share mean. A template explains its own in `meanings`."""

import re

SIZES = {"N": "images", "C": "channels", "H": "rows", "W": "columns"}
STRIDES = {"IMAGE": "images", "CHANNEL": "channels", "ROW": "rows", "PIXEL": "pixels"}
TENSORS = {"IN": "the input", "OUT": "the output", "STAGED": "the staged input"}
SHARED = {
    "GROUP_IN": "input channels in a group",
    "GROUP_OUT": "output channels in a group",
    "GROUP_PANELS": "panels in a group",
    "GROUP_FLOATS": "packed floats for a group",
    "PANELS": "panels of output channels",
    "PANEL_C": "output channels in a full panel",
    "PANEL_FLOATS": "packed floats for a full panel",
    "PARTS": "how many ways threads share the panels",
    "PART_UNITS": "units for one part of the panels",
    "AHEAD": "floats to prefetch for each row of weights that is read",
    "LEAD": "floats by which that runs ahead",
    "CHUNK": "terms or channels that are summed in registers",
    "TILE_H": "output rows in a tile",
    "TILE_W": "output columns in a tile",
    "ROW_TILES": "tiles across a row",
    "WIDE_TILES": "how many of them have the full width",
    "ROW_GROUPS": "groups of output rows in an image",
    "BLOCKS": "blocks of channels",
    "BLOCK_C": "channels in a block",
    "TERMS": "of a sum",
    "PAIRED": "whether two products share a multiplication",
    "STEPS": "of a register tile, for one sum",
    "PITCH": "words between scaled rows",
    "HALF": "words between the halves of a paired row",
    "SCALED_ROWS": "rows that scaled filters take in a panel",
    "LEVELS": "where the rows' levels start in scratch",
    "CROSSES": "where the rows' cross sums start in scratch",
    "UNIT_H": "output rows in a unit",
    "FACTORS": "floats in a packed row of first sums, scales or biases",
    "ZERO_POINT": "the input that stands for zero",
    "STRIPS": "units in an image",
}


def meaning(name: str, value: int) -> str:
    """Empty for a name that speaks for itself."""
    tensor, _, part = name.partition("_")
    if tensor in TENSORS or re.fullmatch(r"EXTRA\d+", tensor):
        whose = TENSORS.get(tensor, tensor.lower())
        if part in SIZES:
            return f"{SIZES[part]} of {whose}"
        if part in STRIDES:
            return f"elements between {STRIDES[part]} of {whose}" + ("" if value else ", which has just one")
    return SHARED.get(name, "")
