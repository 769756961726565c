"""Calls to models: each provider's wire format, retries, prices, and the embedded model."""
