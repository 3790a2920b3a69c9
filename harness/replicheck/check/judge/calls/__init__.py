"""Compares the training calls of two runs of a user's script, step by step."""
