"""From images to embeddings: with a model, and through ONNX."""
