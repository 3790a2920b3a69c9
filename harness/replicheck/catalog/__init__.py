"""Reads and validates cases and stacks. Nothing here runs a cell or touches the network."""
