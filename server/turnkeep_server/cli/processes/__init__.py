"""`turnkeep serve --processes N`: a supervisor, and its children, which are ordinary replicas.

They agree through PostgreSQL as any replicas do. The supervisor is on no call's path, and imports
none of the server.
"""
