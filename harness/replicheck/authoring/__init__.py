"""Writing a case: its scaffold, the symptom that it shows, and its review."""
