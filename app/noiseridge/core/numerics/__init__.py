"""Linear algebra and threading utilities, independent of regression."""
