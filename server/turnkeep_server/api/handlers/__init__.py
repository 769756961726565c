"""One function for each RPC: a message in, and a message or a stream out, with no transport."""
