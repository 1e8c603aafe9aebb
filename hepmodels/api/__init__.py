"""The public inference functions: validate arguments, dispatch, and attach provenance."""
