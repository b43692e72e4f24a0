"""The back end for NVIDIA GPUs, which runs pooling layers, forward and backward."""
