"""The host's GPUs: which there are, which suit a stack, and who holds them."""
