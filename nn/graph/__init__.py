"""A net as an ONNX graph, which ONNX Runtime and MIGraphX both run."""
