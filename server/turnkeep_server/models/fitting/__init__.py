"""Changes a prompt into one that its model takes, whatever the wire format."""
