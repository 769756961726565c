"""`turnkeep run` and `turnkeep chat`."""
