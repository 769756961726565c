"""Confines the programs that run an agent's code: to their own files, and to the hosts they need.

Start with `sandbox.Sandbox`. `view` decides which paths a program sees, `bubblewrap` and `landlock`
enforce that, and `proxy` is the one way to the network.
"""
