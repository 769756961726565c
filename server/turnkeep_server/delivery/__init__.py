"""What the server does unasked: it gives the feed, sends webhooks, and fires schedules."""
