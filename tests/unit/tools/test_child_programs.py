import shutil

import pytest

from turnkeep_server.base.processes.guarded import run, running
from turnkeep_server.base.processes.launcher import Program


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LANG": "C.UTF-8"}])
async def test_a_program_is_found_in_its_own_path_and_gets_only_its_variables(tmp_path, locale):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/env").symlink_to(shutil.which("env"))
    environ = {"PATH": str(tmp_path / "bin"), **locale}
    output = await run(Program(["env"], tmp_path, environ))
    seen = dict(line.split("=", 1) for line in output.stdout.decode().splitlines())
    seen.pop("__CF_USER_TEXT_ENCODING", None)  # macOS adds it.
    assert seen == environ


async def test_a_program_that_cannot_be_run_is_told_from_one_that_fails(tmp_path):
    (tmp_path / "plain").touch()
    for command, problem in [
        (["./absent"], "No such file or directory"),
        (["./plain"], "Permission denied"),
        (["/bin/sh", "-c", "exit 127"], ""),
    ]:
        async with running(Program(command, tmp_path, {})) as process:
            assert (await process.wait(), process.start_problem) == (127, problem)


async def test_the_end_of_the_output_is_seen_while_the_program_runs(tmp_path):
    command = ["/bin/sh", "-c", "echo last; exec >&-; read -r line; exit 5"]
    async with running(Program(command, tmp_path, {})) as process:
        assert await process.stdout.read() == b"last\n"
        process.write(b"go\n")
        assert await process.wait() == 5
