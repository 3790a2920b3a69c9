"""A run's stored record: `run.json`, `junit.xml`, and each cell's folder."""
