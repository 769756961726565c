"""Installs a copy of the Java client, and builds a project on it, as its README says."""

import os
import shutil
import subprocess

from tests.support.outside import ROOT, missing

# These programs are too short to gain from the optimising compiler.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def build(folder):
    return [*_project(folder.parent / "java-project"), "Scenario"]


def example(folder):
    return [*_project(folder.parent / "java-project"), "Example"]


def _project(folder):
    """Both programs are in one project, since compiling the stubs takes a while."""
    if not shutil.which("mvn"):
        missing("Maven is not installed")
    project, ready = folder / "project", folder / "ready"
    if not ready.exists():
        shutil.rmtree(folder, ignore_errors=True)
        client = folder / "turnkeep/clients/java"
        shutil.copytree(ROOT / "clients/java", client, ignore=shutil.ignore_patterns("target"))
        _maven(client, "install", "-Dmaven.test.skip")
        sources = project / "src/main/java"
        sources.mkdir(parents=True)
        shutil.copy(ROOT / "tests/clients/java/pom.xml", project)
        shutil.copy(ROOT / "tests/clients/java/Scenario.java", sources)
        shutil.copy(client / "example/Example.java", sources)
        _maven(project, "compile", "dependency:copy-dependencies")
        ready.touch()
    path = os.pathsep.join(f"{project}/target/{each}" for each in ("classes", "dependency/*"))
    return ["java", *QUICK_START, "-cp", path]


def _maven(folder, *arguments):
    options = " ".join([os.environ.get("MAVEN_OPTS", ""), QUICK_START[0]])
    environ = os.environ | {"MAVEN_OPTS": options}
    subprocess.run(["mvn", "-B", "-q", *arguments], cwd=folder, env=environ, check=True)
