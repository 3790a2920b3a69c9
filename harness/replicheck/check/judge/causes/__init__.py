"""Says why a finding arises, and at which line of the user's code."""
