"""The store that replicas share: a schema in a PostgreSQL database."""
