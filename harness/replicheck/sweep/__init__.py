"""`sweep`: makes small programs, and reports those that disagree between one device and several."""
