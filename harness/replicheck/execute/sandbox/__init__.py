"""The host's side of a script's sandbox. The other side is the probe's `_sandbox/`."""
