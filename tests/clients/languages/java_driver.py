"""Installs the Java client, and builds a project on it, as its README says."""

import os
import shutil
import subprocess

from tests.clients.languages.programs import Commands
from tests.support.outside import ROOT, missing

# These programs are too short to gain from the optimising compiler.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def build(folder):
    if not shutil.which("mvn"):
        missing("Maven is not installed")
    # Not a copy: the stubs are slow to compile, and `check` may have done that here already.
    client = ROOT / "clients/java"
    _maven(client, "install", "-Dmaven.test.skip")
    sources = folder / "src/main/java"
    sources.mkdir(parents=True)
    shutil.copy(ROOT / "tests/clients/languages/java/pom.xml", folder)
    shutil.copy(ROOT / "tests/clients/languages/java/Scenario.java", sources)
    shutil.copy(client / "example/Example.java", sources)
    _maven(folder, "compile", "dependency:copy-dependencies")
    path = os.pathsep.join(f"{folder}/target/{each}" for each in ("classes", "dependency/*"))
    java = ["java", *QUICK_START, "-cp", path]
    return Commands([*java, "Scenario"], [*java, "Example"])


def _maven(folder, *arguments):
    options = " ".join([os.environ.get("MAVEN_OPTS", ""), QUICK_START[0]])
    environ = os.environ | {"MAVEN_OPTS": options}
    subprocess.run(["mvn", "-B", "-q", *arguments], cwd=folder, env=environ, check=True)
