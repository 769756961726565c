"""`turnkeep check`: prints what the checkup finds."""

import dataclasses
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout

import uvloop

from turnkeep_server.base.errors import SetupError
from turnkeep_server.checkup.everything import check_up
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.cli.output.text import Page, json_line
from turnkeep_server.config.load import load_config


def check(flags: Namespace) -> bool:
    """Whether there is no problem."""
    try:
        config = load_config(os.environ, flags.config, store=flags.store, model=flags.model)
    except SetupError as error:
        findings = [Finding("problem", "config", str(error))]
    else:
        with redirect_stdout(sys.stderr):  # A tool's module may print as it is imported.
            findings = uvloop.run(check_up(config, os.environ))
    if flags.json:
        sys.stdout.writelines(json_line(dataclasses.asdict(each)) for each in findings)
    else:
        page = Page(sys.stdout)
        for each in findings:
            page.line(f"{each.status:<8} {each.subject}: {each.detail}", " " * 9)
    return all(each.status != "problem" for each in findings)
