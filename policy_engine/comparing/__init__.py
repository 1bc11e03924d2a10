"""Whether a new model, or a new ONNX Runtime, may take the place of the old."""
