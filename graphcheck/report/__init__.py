"""One report, shown as terminal text or written to a file."""
