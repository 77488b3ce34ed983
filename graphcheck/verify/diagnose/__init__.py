"""Describing a failure. Nothing here can change the verdict."""
