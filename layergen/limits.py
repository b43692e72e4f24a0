"""Sizes past which input is refused. All lie far above real models."""

MAX_ELEMENTS = 2**33  # in one tensor
MAX_RANK = 8
MAX_WINDOW = 2**16  # a kernel's extent, a stride or a padding, along one axis
MAX_IMAGE_SIDE = 2**24  # under a window; float32 counts exactly up to here
MAX_INDEXED_ELEMENTS = 2**31  # pooling indices are int32
MAX_NODES = 50_000
