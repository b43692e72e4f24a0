"""Algorithms for tensors of bytes. Their sums are exact, so all give the same results."""
