"""What a model takes: where it starts and ends, the shapes of its inputs and the values that they can hold."""
