"""Searches for the global minimum, and detection of degenerate likelihoods."""
