"""Timings against other tools. Run `python -m tests.benchmarks --help`."""
