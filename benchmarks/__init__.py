"""Benchmarks of the service against a peer built on common libraries. Run `make bench`."""
