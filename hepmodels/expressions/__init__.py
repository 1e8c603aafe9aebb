"""Parsing, evaluation, differentiation and integration of expression trees."""
