"""A self-contained HTML report on a model: results, their differences, checks and plots."""
