"""What a check tells its user: in the terminal, on its page and in check.json."""
