"""The rules for columns, which are the same for every file format.

Each block of rows is parsed independently and yields `ColumnStatistics`. Validation uses only the
merged statistics of all blocks, so its result does not depend on the block boundaries.
"""
