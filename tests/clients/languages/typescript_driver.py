"""Packs the TypeScript client, and compiles a project that depends on the package."""

import json
import shutil
import subprocess

from tests.clients.languages.programs import Commands
from tests.support.outside import ROOT, missing

NPM_INSTALL = ["npm", "install", "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"]
TSC = ["npx", "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"]


def build(folder):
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
    shutil.copy(ROOT / "tests/clients/languages/typescript/scenario.ts", project)
    shutil.copy(client / "example.ts", project)
    subprocess.run([*TSC, "scenario.ts", "example.ts"], cwd=project, check=True)
    node = ["node", "--expose-gc"]
    return Commands([*node, f"{project}/scenario.js"], [*node, f"{project}/example.js"])
