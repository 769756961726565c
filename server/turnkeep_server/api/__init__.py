"""The API: what every call passes through, whichever transport brings it."""
