"""Reads the environment of a user's project into a lock, and builds the project's own packages."""
