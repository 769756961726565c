"""What the types alone cannot say about `[tools.NAME]` and `[mcp.NAME]`."""

import re

from turnkeep_server.base.errors import quoted
from turnkeep_server.config.decode import BadValue
from turnkeep_server.config.schema import Config, McpConfig


def check_tools(config: Config) -> None:
    for name, tool in config.tools.items():
        check_entry("tools", name, tool.timeout)
        check_function_name(f"tools.{name}.python", tool.python)
    for name, server in config.mcp.items():
        check_entry("mcp", name, server.timeout)
        _check_transport(f"mcp.{name}", server)


def check_function_name(key: str, python: str) -> None:
    module, _, function = python.partition(":")
    parts = f"{module}.{function}".split(".")
    if not all(part.isidentifier() for part in parts) or module.endswith(".py"):
        problem = 'must be "module:function", such as "shop.tools:refund" for shop/tools.py'
        raise BadValue(key, problem)


def readings(server: str, entry: str) -> list[str]:
    """The globs over a server's own tool names that an entry in one of its lists may mean.

    `write_*` may also be spelt `files.write_*`, as an agent's `tools` would have it.
    """
    return list(dict.fromkeys([entry, entry.removeprefix(f"{server}.")]))


def check_entry(section: str, name: str, timeout: float) -> None:
    if not re.fullmatch(r"[\w-]{1,64}", name):
        raise BadValue(section, f"the name {quoted(name)} must be 1 to 64 letters, digits, _ or -")
    if name == "message_peer":
        raise BadValue(f"{section}.{name}", "that is the name of a built-in tool")
    if not timeout:
        raise BadValue(f"{section}.{name}.timeout", "must be more than 0")


def _check_transport(key: str, server: McpConfig) -> None:
    if (server.command is None) == (server.url is None):
        raise BadValue(key, "set either command or url")
    unused: tuple[str, ...]
    if server.url is None:
        transport, unused = "url", ("headers", "headers_env", "headers_from")
        if not server.command or not server.command[0]:
            raise BadValue(f"{key}.command", 'must name a program, as in ["kb-mcp", "--stdio"]')
    else:
        transport, unused = "command", ("env", "pass_env", "sandbox")
        if not re.fullmatch(r"(?i)https?://[^\s/]\S*", server.url):
            raise BadValue(f"{key}.url", "must be an http:// or https:// address, with no spaces")
    for name in unused:
        if getattr(server, name):
            raise BadValue(f"{key}.{name}", f"applies only to a server with a {transport}")
