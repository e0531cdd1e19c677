"""Cross-validation of regularization strengths, and the selection of one."""
