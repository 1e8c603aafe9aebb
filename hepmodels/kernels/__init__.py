"""Numba kernels that evaluate, differentiate and minimise the likelihood of a lowered model."""
