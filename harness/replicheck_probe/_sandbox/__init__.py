"""Keeps a user's script from changing the real files, and from reaching other programs' servers.

Two things are kept apart. The kernel refuses every write to a real file, through `namespaces.py` or
`landlock.py`. So that the script works all the same, `file_calls.py` points its calls at the files
of `private_files.py`. A mistake in the second can fail a script, but lets it touch no real file.
"""
