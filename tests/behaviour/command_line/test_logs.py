import json
import subprocess
import sys

PROGRAM = r"""
import io, logging, sys
from turnkeep_server.telemetry.logs import configure_logging

class Stream(io.StringIO):
    def isatty(self):
        return sys.argv[1] == "terminal"

stream = Stream()
configure_logging("info", stream)
import structlog

hostile = "a\n00:00:00 info forged\x1b[2J\x9b\u2028"
structlog.get_logger().debug("hidden")
structlog.get_logger().info(hostile, text=hostile)
logging.getLogger("library").info("hidden")
logging.getLogger("library").warning("%s", hostile)

def fail(key):
    raise ValueError(hostile)

try:
    fail("hunter" + str(2))
except ValueError:
    structlog.get_logger().exception("failed")
assert "rich" not in sys.modules
print(stream.getvalue(), end="")
"""


def logged(kind):
    text = subprocess.check_output([sys.executable, "-c", PROGRAM, kind], text=True)
    assert "hunter2" not in text
    assert all(line.isprintable() for line in text.split("\n"))
    return text.splitlines()


def test_each_record_is_one_json_line():
    ours, library, failure = map(json.loads, logged("pipe"))
    assert ours["event"] == ours["text"] == library["event"]
    assert (library["logger"], library["level"]) == ("library", "warning")
    assert "in fail" in failure["exception"]


def test_text_cannot_forge_a_record_on_a_terminal():
    records = [line for line in logged("terminal") if not line.startswith("    | ")]
    assert [line.split()[1] for line in records] == ["info", "warning", "error"]
