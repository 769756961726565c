"""Reads and checks turnkeep.toml."""
