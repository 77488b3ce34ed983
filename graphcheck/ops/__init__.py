"""Kernels and shape rules, a family to a file. `registry.OPS` imports each family once it is needed."""
