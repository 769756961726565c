"""Checks callers' JSON Schemas, and JSON against them, at a bounded cost to the server.

`checks` is the way in. It tries `quick` on the event loop, and puts the rest to `full`, which runs
as a child process.
"""
