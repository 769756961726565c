"""The common shape of an approval, and what `auto_approve` lets through."""

import io
import random
import subprocess
from pathlib import Path

import pytest

from turnkeep import v1
from turnkeep_server.backends.approvals import requests
from turnkeep_server.backends.approvals.automatic import AutoApprove
from turnkeep_server.backends.approvals.shell_words import simple_commands, unwrapped
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.output.actions import show_request
from turnkeep_server.cli.output.text import Page
from turnkeep_server.core.rules import actions
from turnkeep_server.sandbox.paths import WorkPaths

RULES = AutoApprove(["Edit", "*Read", "git diff*", "head *", "rm build/*", "make a", "write:src/*"])


@pytest.mark.parametrize(
    "command",
    [
        "git diff",
        "  git\tdiff HEAD~1 -- '*.py' \"a b\" c\\ d\n",
        "git diff ';' '$(not run)' \"\\$HOME\"",
        "git diff 2>&1 | head -5 && git diff --stat 2>/dev/null; make a",
        "rm build/a.o",
    ],
)
def test_a_plain_command_that_matches_is_allowed(command):
    assert RULES.allows(v1.Action(command=command))
    assert not RULES.allows(v1.Action(command=command, directory="/elsewhere"))


def test_no_other_command_is_allowed():
    tails = [
        *("; x", " && x", " || x", " | x", " & x", " &", " |& x", "\nx", "\rx", " \\\n; x"),
        *(" $(x)", ' "$(x)"', " `x`", ' "`x`"', " $X", " ${X}", " $'\\x27'", " <(x)", " (x)"),
        *(" > x", " >> x", " < x", " 2>x", " 2>&1x", " 2>/dev/null/../x", " <<E\nx\nE", " &>x"),
        *(" # '\nx\n'", " '", ' "', " \\", " '\0'", "tool -x y", "\u00a0x", " x" * 40_000),
    ]
    others = [
        *("", ";", "Edit", "x Read", "X=1 git diff", "git -c a=b diff", "./git diff", "make a b"),
        *("bash -lc 'git diff; x'", "{ git diff; }", "rm build/a src", "rm build/../src"),
        *("rm build/{a,b}", "rm build/.*", "rm build/..", "rm -r build/a", "rm build/a=b"),
    ]
    commands = [*(f"git diff{tail}" for tail in tails), *others]
    assert [each for each in commands if RULES.allows(v1.Action(command=each))] == []
    assert RULES.allows_name("Edit") and not RULES.allows_name("git diff")


def test_the_words_that_are_read_are_those_that_bash_passes():
    chance, scripts = random.Random(1), []
    pieces = [*"ab '\"\\$`;#!=\n\t", "\\\\", '\\"', "\\$", "''", "é"]
    while len(scripts) < 500:
        script = "show " + "".join(chance.choices(pieces, k=chance.randint(1, 9))) + " z"
        if len(simple_commands(script) or ()) == 1:
            scripts.append(script)
    program = "show() { printf '%s\\0' show \"$@\"; printf '\\1'; }\n" + "\n".join(scripts)
    said = subprocess.run(["bash", "-c", program], capture_output=True, check=True).stdout.decode()
    passed = [[each.split("\0")[:-1]] for each in said.split("\1")[:-1]]
    assert passed == [simple_commands(script) for script in scripts]


def test_only_a_bare_system_shell_is_unwrapped():
    assert unwrapped("""/bin/bash -lc "echo 'a' \\""'$B"'""") == "echo 'a' \"$B\""
    for kept in ("./bash -c 'a'", "bash -c a b", "bash -c a; b", 'bash -c "$(a)"', "X=1 sh -c a"):
        assert unwrapped(kept) == kept


def test_a_path_is_the_file_that_it_leads_to(tmp_path):
    (tmp_path / "src").mkdir()
    links = {"up": "..", "out": "/etc", "in": "/w/src", "loop": "loop", "git": "../.git/hooks"}
    for name, target in links.items():
        (tmp_path / "src" / name).symlink_to(target)
    expected = {
        "/w/src/a": ("src/a", True),
        "./src//new/../b": ("src/b", True),
        "src/in/in/c": ("src/c", True),
        "src/../a": ("a", False),
        "src/up/a": ("a", False),
        "src/in/../a": ("a", False),
        "src/git/pre-commit": (".git/hooks/pre-commit", False),
        "src/.GIT/config": ("src/.GIT/config", False),
        "src/out/passwd": ("/etc/passwd", False),
        "src/out/../w/src/a": ("/etc/../w/src/a", False),
        "src/up/../w/src/a": ("/w/../w/src/a", False),
        "src/loop/a": ("/w/src/loop/a", False),
        "/wx/src/a": ("/wx/src/a", False),
    }
    found = {path: WorkPaths(Path("/w"), tmp_path).resolve(path) for path in expected}
    writes = {path: v1.Action(files=[actions.writing(found[path], "")]) for path in found}
    assert {path: (found[path], RULES.allows(writes[path])) for path in found} == expected
    assert not RULES.allows(v1.Action(files=[{"path": "src/a", "new_path": "b"}]))
    assert not RULES.allows(v1.Action(files=[{"path": "src/a"}, {"path": "b"}]))


def test_a_request_for_more_than_an_action_says_has_none():
    run, note = {"command": "ls", "cwd": "/w"}, "[in src] (/../../..] (why)"
    assert requests.of_codex("commandExecution", run).command == "ls"
    assert requests.of_acp("execute", {"rawInput": run}).directory == "/w"
    assert [
        requests.of_claude_code("Bash", run | {"dangerouslyDisableSandbox": True}),
        requests.of_claude_code("mcp__a__b", run),
        requests.of_codex("commandExecution", run | {"additionalPermissions": {}}),
        requests.of_codex("fileChange", {"changes": []}),
        requests.of_acp("execute", {"rawInput": run, "allowAlways": True}),
        requests.of_acp("execute", {"title": "ls"}),
        requests.of_gemini("execute", {"title": "ls", "content": [{"content": {"text": note}}]}),
    ] == [None] * 7


def test_a_diff_shows_the_changes_of_a_long_file_and_little_else():
    old = "".join(f"{n}\n" for n in range(50_000))
    new = old.replace("\n700\n", "\nx\n").replace("\n710\n", "\n")
    lines = " 697, 698, 699,-700,+x, 701, 702, 703,@@, 707, 708, 709,-710, 711, 712, 713,"
    assert actions.editing("a", old, new).diff == lines.replace(",", "\n")
    assert actions.writing("a", "one\n@@two").diff == "+one\n+@@two\n"


def test_the_command_line_shows_an_action_with_nothing_hidden():
    moved = v1.FileAction(
        path="a\nb", operation="FILE_OPERATION_EDIT", diff="-1\n+2\n", new_path="c"
    )
    screen = io.StringIO()
    for action in ({"command": "ls\rrm\n\x1b[2K\u200b", "directory": "src"}, {"files": [moved]}):
        show_request(Page(screen), v1.ToolCall(action=action))
    assert screen.getvalue().splitlines() == [
        *("run in src:", r"| ls\rrm", r"| \x1b[2K\u200b"),
        *(r"edit a\nb, and move it to c:", "| -1", "| +2"),
    ]


async def test_an_entry_that_could_match_nothing_stops_the_start(configure):
    with pytest.raises(SetupError, match=r"backends\.codex\.auto_approve: .*one plain command"):
        configure('[backends.codex]\nauto_approve = ["make > log"]', {})
