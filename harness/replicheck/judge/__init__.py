"""Holds outcomes against references and expectations. Pure: no files, no processes."""
