"""Compares the job as it is written, on several devices and on fewer. Start at comparison.py."""
