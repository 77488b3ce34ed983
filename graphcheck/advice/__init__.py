"""Which layers of a quantized or half-precision model to keep in float. docs/advice.md explains the method."""
