"""Checks of what a request holds. Each refusal names its field."""
