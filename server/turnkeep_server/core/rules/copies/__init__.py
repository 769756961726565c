"""Sessions that begin with a history: forks, imports, and the recordings of replays."""
