"""Bayesian inference by quadrature and MCMC. PyMC, nutpie and ArviZ are imported lazily."""
