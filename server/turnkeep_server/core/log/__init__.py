"""What has happened: a session's records, and all that is folded from them."""
