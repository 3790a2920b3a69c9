"""Every private name that the probe uses, in one module for each framework.

Each name has the releases that have it. Code asks for a name only on those, so a name that a new
release has moved ends the cell as an `error` that names replicheck. No other module may use one.
"""
