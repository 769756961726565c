"""The server's child processes, all of which `launcher` starts.

Other people's programs (agent CLIs, MCP commands, git) run under a guardian, through `guarded`.
Our own modules run bare: the embedded model, the pool in `checkers`, and a supervisor's servers.
"""
