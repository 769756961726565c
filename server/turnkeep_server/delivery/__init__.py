"""Tells other systems what happened: by the feed, which they read, and by webhooks."""
