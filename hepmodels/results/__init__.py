"""Immutable result records, with their printed and exported tables."""
