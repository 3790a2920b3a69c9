"""Keeps a user's script from changing the real files, and from reaching other programs' servers.

Two things are kept apart. The kernel refuses every write to a real file, through `namespaces.py` or
`landlock.py`. So that the script works all the same, `file_calls.py` points its calls at the files
of `private_files.py`. A call that it misses is refused. It writes only in replicheck's own folders.
"""
