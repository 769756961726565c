"""Builds a module of its own, which depends on a copy of the Go client as its README says."""

import shutil
import subprocess

from tests.support.outside import ROOT, missing

MODULE = "turnkeep.example/go"


def build(folder):
    return _program(folder, ROOT / "tests/clients/go/main.go")


def example(folder):
    return _program(folder, ROOT / "clients/go/example/main.go")


def _program(folder, source):
    if not shutil.which("go"):
        missing("Go is not installed")
    client = shutil.copytree(ROOT / "clients/go", folder / "turnkeep/clients/go")
    project = folder / "project"
    project.mkdir()
    shutil.copy(source, project)
    for command in (
        ["mod", "init", "project"],
        ["mod", "edit", f"-require={MODULE}@v0.0.0", f"-replace={MODULE}={client}"],
        ["mod", "tidy"],
        ["build", "-o", "program"],
    ):
        subprocess.run(["go", *command], cwd=project, check=True)
    return [str(project / "program")]
