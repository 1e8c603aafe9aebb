"""Sampling and enumeration of pseudo-data."""
