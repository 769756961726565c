"""What an agent CLI asks leave for: putting it in the common shape, and allowing it unasked."""
