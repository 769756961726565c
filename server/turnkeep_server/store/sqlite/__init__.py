"""The store for one server: a SQLite file."""
