"""Conversion of a model to PyMC, and PyMC distributions as priors."""
