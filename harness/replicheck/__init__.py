"""The host side of replicheck. Every module here is private, but for `pytest_plugin`'s name."""
