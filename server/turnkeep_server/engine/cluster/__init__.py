"""What the engine needs besides when several replicas share a database."""
