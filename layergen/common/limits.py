"""Sizes past which input is refused. All lie far above real models."""

# Graphs
FLT_MAX = (2 - 2.0**-23) * 2.0**127
MAX_ELEMENTS = 2**33  # in one tensor
MAX_RANK = 8
MAX_WINDOW = 2**16  # a kernel's extent, a stride or a padding, along one axis
MAX_IMAGE_SIDE = 2**24  # under a window; float32 counts exactly up to here
MAX_INDEXED_ELEMENTS = 2**31  # pooling indices are int32
MAX_SCRATCH_BYTES = 2**31  # for each thread, at an open size
MAX_NODES = 50_000
MAX_TABLE_ENTRIES = 2**20  # of a resampling along one axis: outputs times taps

# Constants
MAX_WEIGHT_FLOATS = 2**30  # in a layer, or in a Darknet or ncnn network
MAX_FOLDED_ELEMENTS = 2**27  # in one constant that is computed from others
MAX_FOLDED_TOTAL = 2**30  # in all of those

# Files and text
MAX_CFG_BYTES = 2**22
MAX_CFG_LAYERS = 10_000
MAX_CFG_CHANNELS = 2**24
MAX_CFG_LIST = 4096  # items in one key
MAX_PARAM_BYTES = 2**23
MAX_ONNX_BYTES = 2**31  # Protobuf's own limit
MAX_CALL_DEPTH = 100  # of an ONNX model's own functions
MAX_PHOTO_PIXELS = 2**29
MAX_NAMES_BYTES = 2**24
MAX_METADATA_BYTES = 2**20
MAX_TOML_BYTES = 2**20
MAX_TOML_LAYERS = 1000
MAX_EXPRESSION_LENGTH = 2000  # characters in a layer written as in Python
