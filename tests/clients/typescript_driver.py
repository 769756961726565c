"""Packs the TypeScript client, and compiles a project that depends on the package."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.outside import ROOT, missing

NPM_INSTALL = ["npm", "install", "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"]
TSC = ["npx", "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"]


def build(folder):
    return _compiled(folder, Path(__file__).parent / "typescript/scenario.ts")


def example(folder):
    return _compiled(folder, ROOT / "clients/typescript/example.ts")


def _compiled(folder, source):
    if not shutil.which("npm"):
        missing("Node.js and npm are not installed")
    client, project = folder / "clients/typescript", folder / "project"
    ignore = shutil.ignore_patterns("node_modules", "dist")
    shutil.copytree(ROOT / "clients/typescript", client, ignore=ignore)
    project.mkdir()
    subprocess.run(NPM_INSTALL, cwd=client, check=True, stdout=subprocess.DEVNULL)
    pack = ["npm", "pack", "--loglevel=error", "--pack-destination", project]
    subprocess.run(pack, cwd=client, check=True, stdout=subprocess.DEVNULL)

    pinned = json.loads((client / "package.json").read_text())["devDependencies"]
    tools = [f"{name}@{pinned[name]}" for name in ("zod", "typescript", "@types/node")]
    (project / "package.json").write_text('{"type": "module"}')
    install = [*NPM_INSTALL, *project.glob("*.tgz"), *tools]
    subprocess.run(install, cwd=project, check=True, stdout=subprocess.DEVNULL)
    shutil.copy(source, project)
    subprocess.run([*TSC, source.name], cwd=project, check=True)
    return ["node", "--expose-gc", str(project / f"{source.stem}.js")]
