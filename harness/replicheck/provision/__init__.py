"""Locks stacks, builds them in the cache, and removes them again."""
