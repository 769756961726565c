"""The scope `chat`: what an end user may send, and is shown.

Each part is an allow-list. So a new RPC, field, kind of event or error is refused or hidden until
somebody lists it here.
"""
