"""Runs one cell in a process of its own and stores what it did. Nothing here judges."""
