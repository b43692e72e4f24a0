"""Compiles neural-network layers and whole CNNs to fast, readable C."""
