"""What a commit stores beside its records, all derived from them."""
