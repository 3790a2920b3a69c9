"""The part of `sweep` that runs in a stack: it lists what a release has, and runs programs."""
