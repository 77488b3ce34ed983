"""The Graph Transform Tool's transforms."""
