"""Decides which experiments run on a step. It imports no framework; start at experiments.py."""
