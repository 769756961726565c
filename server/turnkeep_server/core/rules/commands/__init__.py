"""What a caller may ask of a session besides a turn, and what an end user may ask at all."""
