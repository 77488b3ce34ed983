"""Checks of the outputs from end to end, which write the ledger."""
