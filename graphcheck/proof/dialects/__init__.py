"""For each format, a reader of its graphs and a table of rules for its ops."""
