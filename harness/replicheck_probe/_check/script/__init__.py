"""One run of a user's script, whatever it trains with."""
