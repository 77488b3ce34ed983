"""Checks of one layer at a time. They explain and blame, and never settle an output alone."""
