"""A case as upstream wants it: a script of its own, requirements and a bug report."""
