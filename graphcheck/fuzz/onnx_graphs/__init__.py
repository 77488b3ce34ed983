"""ONNX models for the fuzzer: drawing, varying and shrinking them."""
