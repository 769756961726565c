import os
import subprocess
import sys

from tests.support.servers import PYTHONPATH

# In a process of its own, since gRPC's poller serves every loop that a process has.
PROGRAM = """
import grpc, os, sys, threading, uvloop
from turnkeep_server.api.grpc import event_loop

emptied, after_emptying = [], event_loop._after_emptying
event_loop._after_emptying = lambda *arguments: emptied.append(after_emptying(*arguments))

async def echo(request, context):
    return request

async def main():
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("s", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        print(await channel.unary_unary("/s/Echo")(b"hi"), bool(emptied))
    if sys.platform == "linux":
        policies = [os.sched_getscheduler(each.native_id) for each in threading.enumerate()]
        assert policies[:2] == [os.SCHED_OTHER, os.SCHED_BATCH], policies
    await server.stop(None)

uvloop.run(main(), loop_factory=event_loop.EventLoop)
"""


def test_grpcs_reader_and_poller_are_still_recognised():
    """They are not public. If gRPC changes them, calls still work, but slowly under load."""
    environ = {"PATH": os.environ["PATH"], "PYTHONPATH": PYTHONPATH}
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environ, capture_output=True, timeout=60
    )
    assert ran.stdout == b"b'hi' True\n"
    assert b"Traceback" not in ran.stderr  # As when it minds that its socket is empty.
