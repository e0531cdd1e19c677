"""Blocks of rows, their reduction to sufficient statistics, and feature scaling."""
