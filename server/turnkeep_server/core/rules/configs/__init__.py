"""How a requested config becomes the one that a turn runs with."""
