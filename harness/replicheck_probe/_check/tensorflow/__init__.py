"""Hooks inside a step that runs under a TensorFlow strategy, and batches of its tensors."""
