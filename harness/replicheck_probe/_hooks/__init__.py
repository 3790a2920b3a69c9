"""How the probe hooks a framework, and what happens when a hook fails."""
