"""`smoke-test`: tries every part of replicheck on one host, within a time limit."""
