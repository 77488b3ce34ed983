"""The ops that TFLite has and TensorFlow lacks. Images are NHWC, and a fused activation is applied last."""
