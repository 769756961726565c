"""The HTTP port. Each protocol on it is a translator over `invoke`, with no state and no rule.

`server` and `connection` take requests in, `app` sends each to its protocol, and `gateway` is how a
protocol makes RPCs.
"""
