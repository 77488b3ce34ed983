"""The inputs that both models are run on."""
