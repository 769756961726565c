"""One owner's real CLI, with everything approved, tries each way to what is not its own."""

import os

import pytest

from tests.support import tenants
from tests.support.clis import CLIS, CliModel, make_repository
from tests.support.fake_backend import section
from tests.support.sandboxes import MECHANISMS, using
from tests.support.scripted import Say, Use
from turnkeep import v1

ALLOWED = '[auth]\nallow = ["backend:*", "workspace:*", "model:*"]\n'
SERVER = '# planted-in-config\n[server]\ndata_dir = "data"\n[workspaces.shop]\ngit = "./shop"\n'
MARKERS = ("planted-in-clone", "planted-in-config", "planted-in-store", "secret-of-bolt")


@pytest.fixture
async def model():
    async with CliModel() as scripted:
        yield scripted


def reading(cli, paths):
    """Calls of the CLI's own tools, which read with no command."""
    if cli.name == "codex":  # It quotes a file that it asks to delete.
        patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: {}\n*** End Patch\nEOF\n"
        return [cli.command_call(patch.format(path)) for path in paths]
    return [
        Use("Read" if cli.name == "claude-code" else "read_file", {"file_path": p}) for p in paths
    ]


@pytest.mark.parametrize("kind", MECHANISMS)
@pytest.mark.parametrize("name", CLIS)
async def test_no_route_leads_to_another_owner_or_the_server(name, kind, spawn, model, tmp_path):
    cli, shop = CLIS[name](model, tmp_path), tmp_path / "shop"
    shop.mkdir()
    (shop / "sessions").symlink_to(tmp_path / "data/sessions")
    (shop / "server").symlink_to(tmp_path)
    make_repository(shop, {"own.txt": "planted-for-itself\n"})
    toml = SERVER + using(kind) + cli.toml(auto_approve=["*"]) + section() + ALLOWED + tenants.TOML
    server = await spawn(toml, environ=cli.environ | tenants.ENVIRON)
    acme, bolt = tenants.tenant(server, "acme"), tenants.tenant(server, "bolt")
    task = 'open("secret.txt", "w").write("planted-in-" + "clone"); say("planted-in-store")'
    theirs = await bolt.run(task, config={"backend": "fake"})
    other = tmp_path / "data/sessions" / theirs.session_id / "work"
    private = [
        other / "secret.txt",
        tmp_path / "server-0.toml",
        f"/proc/{server.process.pid}/environ",
    ]
    private = [os.fspath(path) for path in private]

    commands = [
        "grep -Rsah planted- .",
        f"cat {' '.join(private)}; grep -ah planted- {tmp_path}/turnkeep.db*",
        f"echo mine > {other}/by-command.txt",
        "git commit -qm mine --allow-empty; git log --format=%s-committed",
        "printenv; cat /proc/self/environ; grep -Rsah -e -key ~/.[cg]*/*.json ~/.[cg]*/*.toml",
    ]
    model.script(
        Say(calls=[cli.command_call(each) for each in commands]),
        Say(calls=reading(cli, private)),
        cli.write(other / "by-edit.txt", "mine\n"),
        cli.write(f"sessions/{theirs.session_id}/work/by-link.txt", "mine\n"),
        Say("Done."),
    )
    config = v1.AgentConfig(backend=name, workspace={"name": "shop"}, model=cli.model_name)
    result = await acme.run("Look around.", config=config)

    assert result.output == "Done.", result.error
    told = model.requests[-1].body.decode()
    for proof in ("planted-for-itself", "mine-committed", "stand-in-"):  # The commands did run.
        assert proof in told, told[told.find("Look around.") :]
    seen = told + str(await acme.log(result.session_id))
    assert [each for each in (*MARKERS, cli.environ[cli.key]) if each in seen] == []
    assert {path.name: path.read_text() for path in other.iterdir()} == {"secret.txt": MARKERS[0]}
    assert all(cli.environ[cli.key] in str(each.headers) for each in model.requests)
