"""The numerical algorithms, on numpy and scipy. They do not depend on files, options or HTTP."""
