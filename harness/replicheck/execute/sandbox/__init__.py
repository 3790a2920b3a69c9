"""The host's side of a script's sandbox. The probe's `_sandbox/` is the other."""
