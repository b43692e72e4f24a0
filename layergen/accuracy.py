"""The error that results are promised to stay within."""

LAYER_TOLERANCE = 5e-5  # of a channel's largest value before the activation
CANCELLING_TOLERANCE = 2e-6  # of a channel's largest sum of |x * w|, where that allows more
MODEL_TOLERANCE = 1e-4  # of an output's largest value
