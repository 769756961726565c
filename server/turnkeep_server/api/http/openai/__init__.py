"""OpenAI's Responses and Chat Completions, over the same turns as every other protocol.

`response_bodies` and `chat_bodies` read a body into an `Ask`. `sending` finds its session and sends
it, with `histories` for a caller that posts the whole conversation. A `Reading` makes a response of
the turn's events, and `responses` and `completions` write that out.
"""
