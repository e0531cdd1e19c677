"""The HTTP interface, and the only package that imports FastAPI."""
