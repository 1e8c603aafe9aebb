"""Closed-form calculations for single-bin models."""
