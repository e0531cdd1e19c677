"""The operations. Each has a module with its options, its response and its `run_*` function."""
