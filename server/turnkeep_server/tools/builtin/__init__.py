"""The tools that come with the server.

To add one, write a `tool.BuiltIn`, list it in `source.py`, and add its name to `BUILT_IN` in
`core/log/tool_names.py`. If it needs something of its session, add that to `tool.Loan`.
"""
