"""Frequentist inference: p-value calculators and the constructions that invert them."""
