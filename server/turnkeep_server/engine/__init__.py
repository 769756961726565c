"""Changes sessions: decide, commit, then start and stop work to match."""
