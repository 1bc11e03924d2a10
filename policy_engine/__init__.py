"""Choose ONNX Runtime providers by policy, prove the choice by measurement, and remember it."""
