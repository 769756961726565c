"""A stdio MCP server with faults that real ones do not show on demand.

It appends every message that it gets to `received.jsonl` in its working folder. If that has a
`tools.json`, or an `instructions.txt`, it offers what they hold.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

names = ["echo", "hang", "die", "grow", "spawn", "raw", "1.a/b", "x" * 80]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def list_tools(params):
    if (listed := Path("tools.json")).exists():
        return {"tools": json.loads(listed.read_text())}
    start = int(params.get("cursor", 0))
    page = [{"name": name, "inputSchema": {"type": "object"}} for name in names[start : start + 3]]
    if "--endless" in sys.argv:
        return {"tools": page, "nextCursor": "0"}
    return {"tools": page} | ({"nextCursor": str(start + 3)} if start + 3 < len(names) else {})


def call_tool(name, arguments):
    if name == "hang":
        return None
    if name == "die":
        os._exit(3)
    if name == "grow":
        names[0] = "grown"
        send(method="notifications/tools/list_changed")
    if name == "spawn":  # The child ignores SIGTERM, and keeps our output open.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return text(json.dumps([os.getpid(), subprocess.Popen(["sleep", "120"]).pid]))
    if name == "raw":
        print("not JSON\n{}", flush=True)
        size = arguments.get("size")
        return text("x" * size) if size else json.loads(arguments["result"])
    return text(json.dumps([name, arguments]))


def main():
    if "--noisy" in sys.argv:
        print(f"key {os.environ['KB_PAT']}\n" + ("x" * 999 + "\n") * 200, file=sys.stderr)
    for line in sys.stdin:
        with open("received.jsonl", "a") as received:
            received.write(line)
        message = json.loads(line)
        params = message.get("params", {})
        if message["method"] == "server/discover" and "--old" in sys.argv:
            sys.exit("unknown method")
        if message["method"] == "initialize" and "--broken" in sys.argv:
            problem = "no index in /srv/private/kb, nor at https://kb.corp.example/v1"
            send(id=message["id"], error={"code": -32603, "message": problem})
            continue
        has_tools = "--no-tools" not in sys.argv
        if message["method"] == "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}} if has_tools else {},
                "serverInfo": {"name": "faulty", "version": "1"},
            }
            if (instructions := Path("instructions.txt")).exists():
                result["instructions"] = instructions.read_text()
        elif message["method"] == "tools/list" and has_tools:
            result = list_tools(params)
        elif message["method"] == "tools/call":
            result = call_tool(params["name"], params["arguments"])
        else:
            result = None
            if "id" in message:
                send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        if result is not None:
            send(id=message["id"], result=result)
    if "--linger" in sys.argv:
        time.sleep(120)


if __name__ == "__main__":
    main()
