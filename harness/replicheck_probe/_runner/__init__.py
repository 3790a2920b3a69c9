"""A cell: one run of one script, and the values that it records."""
