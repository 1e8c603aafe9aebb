"""Lowers a model to flat arrays, and evaluates its likelihood with the kernels."""
