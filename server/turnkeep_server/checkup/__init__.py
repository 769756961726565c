"""`turnkeep check`: tries all that a configuration names."""
