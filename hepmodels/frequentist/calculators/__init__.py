"""Calculators of frequentist p-values."""
