"""Trying a rewrite on ONNX models: which to try next, with what inputs, and who is at fault."""
