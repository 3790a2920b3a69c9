"""Decides what the runs of a script have shown. Start at verdict.py."""
