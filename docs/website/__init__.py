"""Builds the website: the manual, and a catalogue of the bugs. `make site` runs it."""
