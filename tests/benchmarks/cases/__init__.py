"""One module for each case: a docstring, and `run_case(runner)`, which takes a `CaseRunner`.

A case that sets `CORE_COUNT = 2` gets that many cores and runs alone. One that sets
`IS_SLOW = True` is scheduled first, so that concurrent cases finish at about the same time.
"""
