"""Installs the Java client, and builds a project on it, as its README says."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc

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
    project = shutil.make_archive(folder / "project", "zip", folder / "target/classes")
    java = ["java", *QUICK_START, "-cp", f"{project}{os.pathsep}{folder}/target/dependency/*"]
    java.append(f"-XX:SharedArchiveFile={_archive_of_classes(java, folder)}")
    return Commands([*java, "Scenario"], [*java, "Example"])


def _archive_of_classes(java, folder):
    """Saves the classes that one call loads, which spares every later start from parsing them."""
    archive, refusing = folder / "classes.jsa", grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{refusing.add_insecure_port('127.0.0.1:0')}"
    refusing.start()
    try:
        command = [*java, f"-XX:ArchiveClassesAtExit={archive}", "Scenario", address, "run", "hi"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    finally:
        refusing.stop(None)
    return archive


def _maven(folder, *arguments):
    options = " ".join([os.environ.get("MAVEN_OPTS", ""), QUICK_START[0]])
    environ = os.environ | {"MAVEN_OPTS": options}
    subprocess.run(["mvn", "-B", "-q", *arguments], cwd=folder, env=environ, check=True)
