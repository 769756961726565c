"""What a commit leaves for the outside: entries of the feed, and webhooks' deliveries.

Each is read with SQL that suits both stores. The writes are each store's own.
"""
