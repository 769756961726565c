"""What callers can do with sessions: send messages, give commands, read, and work on queues."""
