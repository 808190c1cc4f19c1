"""A classifier as one ONNX file. Its imports are slow, so only that export makes them."""
