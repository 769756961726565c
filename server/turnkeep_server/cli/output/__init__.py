"""What every command prints and saves."""
