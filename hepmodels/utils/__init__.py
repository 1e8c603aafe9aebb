"""General utilities: type aliases, input validation, text tables and parallel execution."""
