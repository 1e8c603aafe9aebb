"""Calculators that sum over enumerated or sampled outcomes."""
