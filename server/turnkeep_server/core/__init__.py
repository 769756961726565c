"""What a session is, with no I/O, clock or randomness."""
