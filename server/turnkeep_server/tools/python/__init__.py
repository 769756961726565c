"""Tools that are the operator's own Python functions."""
