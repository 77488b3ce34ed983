"""Inputs, traces, tolerance, verdict and blame."""
