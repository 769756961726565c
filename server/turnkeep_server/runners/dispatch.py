"""Gives each piece of work to the runner for its kind."""

from collections.abc import Awaitable
from dataclasses import dataclass

from turnkeep_server.core.rules.work import Consult, ModelCall, ToolRun, Work
from turnkeep_server.engine.job import Job
from turnkeep_server.runners.cli.consult import ConsultRunner
from turnkeep_server.runners.model.call import ModelRunner
from turnkeep_server.runners.tool_call import ToolRunner


@dataclass(frozen=True)
class Runners:
    _models: ModelRunner
    _tools: ToolRunner
    _consults: ConsultRunner

    def perform(self, job: Job, item: Work) -> Awaitable[None]:
        match item:
            case ModelCall():
                return self._models.perform(job, item)
            case ToolRun():
                return self._tools.perform(job, item)
            case Consult():
                return self._consults.perform(job, item)
