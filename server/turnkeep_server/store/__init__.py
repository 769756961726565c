"""Where logs are kept: one protocol, on SQLite and on PostgreSQL."""
