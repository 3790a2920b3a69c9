"""From a pasted log, or from plain words, to the cases that match."""
