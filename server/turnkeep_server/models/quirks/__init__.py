"""What each model and host takes: known ahead in `table`, and learnt in `lessons`."""
