"""Read files and data frames: resolve the requested columns, and parse and validate their cells."""
