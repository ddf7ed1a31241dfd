"""A trained model for use without netlib: as ONNX, as int8, or as a folder for timm."""
