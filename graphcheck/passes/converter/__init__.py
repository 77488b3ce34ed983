"""TOCO's passes, a family to a file."""
