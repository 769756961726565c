"""Schedules. Each is a row with a wake time, and each of its times is an ordinary admission."""
