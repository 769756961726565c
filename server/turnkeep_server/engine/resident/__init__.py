"""The trees that are in memory: how they are loaded, kept and counted."""
