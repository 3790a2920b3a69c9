"""Files, processes and system calls. Nothing here imports NumPy or knows what a cell runs."""
