"""A model call: its prompt, its compaction, its cost, and the checks on its reply."""
