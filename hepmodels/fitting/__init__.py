"""Likelihood minimisation: local and global fits, profiles and covariances."""
