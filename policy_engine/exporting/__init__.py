"""Writes a decision's winner for programs that use plain ONNX Runtime."""
