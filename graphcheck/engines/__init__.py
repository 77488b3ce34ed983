"""Ways to run a model, behind one format-neutral interface."""
