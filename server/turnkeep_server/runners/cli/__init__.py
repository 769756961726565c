"""A turn that an agent CLI does."""
