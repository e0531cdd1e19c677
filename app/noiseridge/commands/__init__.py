"""The subcommands of `noiseridge`. Each has a module with a `run_command` function."""
