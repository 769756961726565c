"""Builds a module of its own, which depends on a copy of the Go client as its README says."""

import shutil
import subprocess

from tests.clients.languages.programs import Commands
from tests.support.outside import ROOT, missing

MODULE = "turnkeep.example/go"


def build(folder):
    if not shutil.which("go"):
        missing("Go is not installed")
    client = shutil.copytree(ROOT / "clients/go", folder / "turnkeep/clients/go")
    project = folder / "project"
    shutil.copytree(ROOT / "tests/clients/languages/go", project / "scenario")
    shutil.copytree(client / "example", project / "example")
    for command in (
        ["mod", "init", "project"],
        ["mod", "edit", f"-require={MODULE}@v0.0.0", f"-replace={MODULE}={client}"],
        ["mod", "tidy"],
        ["build", "-o", "bin/", "./..."],
    ):
        subprocess.run(["go", *command], cwd=project, check=True)
    return Commands([f"{project}/bin/scenario"], [f"{project}/bin/example"])
