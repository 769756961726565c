"""Makes a server out of its parts."""
