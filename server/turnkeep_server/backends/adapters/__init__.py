"""One adapter for each kind of agent CLI: how to start it, and how to speak its protocol."""
