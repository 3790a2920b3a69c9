"""The ways in which a cell's process starts: alone, forked from a server, or as a rank."""
