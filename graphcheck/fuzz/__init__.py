"""Fuzzing of rewrite passes."""
