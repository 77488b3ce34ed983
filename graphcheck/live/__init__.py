"""Models that are Python objects: PyTorch's, Keras's, TensorFlow's, and any function. Each framework loads on use."""
