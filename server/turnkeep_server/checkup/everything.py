"""Tries all that a configuration names, beside any server that is running on it."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from turnkeep_server.api.checks.named_agents import check_named_agent
from turnkeep_server.backends.backend import BackendError, Detection
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.base.threads import in_thread
from turnkeep_server.checkup.exposure import check_exposure
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.checkup.providers import check_figures, check_provider
from turnkeep_server.checkup.sandbox import check_sandbox
from turnkeep_server.checkup.store import check_store
from turnkeep_server.config.agents import agents_from, default_model, needs_default_model
from turnkeep_server.config.hooks import HookConfig, hooks_in
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config, ToolConfig
from turnkeep_server.config.secrets import redactor_for
from turnkeep_server.config.webhooks import WebhookConfig
from turnkeep_server.delivery.receiver import Receiver
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.hosts import HOSTS
from turnkeep_server.runners.config_checks import ConfigChecker
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.tools.python.importing import import_function
from turnkeep_server.tools.toolbox import Toolbox


async def check_up(config: Config, environ: Mapping[str, str]) -> list[Finding]:
    """It spends no tokens, opens no port, calls no tool and loads no embedded model."""
    findings = [Finding("ok", "config", "every key is known and well formed")]
    findings += await check_exposure(config, environ)
    findings += await asyncio.gather(
        check_store(config.store.url),
        *(check_provider(name, section, environ) for name, section in _providers(config).items()),
    )
    findings += [_webhook(name, section, environ) for name, section in config.webhooks.items()]
    redact = redactor_for(config, environ)
    tools = {name: await _python_tool(name, each, redact) for name, each in config.tools.items()}
    findings += tools.values()
    importable = {name: config.tools[name] for name in tools if tools[name].status == "ok"}

    sandbox = Sandbox(config, environ)
    findings += await check_sandbox(config, sandbox)
    async with AsyncExitStack() as stack:
        try:
            toolbox = Toolbox(replace(config, tools=importable), environ, sandbox)
            stack.push_async_callback(toolbox.close)
            await toolbox.start()
            findings += map(_hook, hooks_in(config))
            for name, problem in (await toolbox.check()).items():
                findings.append(_found(f"mcp {name}", problem, "it lists its tools"))

            backends = Backends(config, environ, sandbox)
            stack.push_async_callback(backends.close)
            findings += await _backends(config, backends)

            models = Models(config, environ)
            stack.push_async_callback(models.close)
            findings += _models(config, models)
            limits = [config.limits, *(owner.limits for owner in config.owners.values())]
            is_limited = any(each.usd_per_day is not None for each in limits)
            for name in _hosted_models(config):
                findings.append(await check_figures(name, models.figures, is_limited))
            agents = agents_from(config, models.default)
            checker = ConfigChecker(agents, models, Toolsets(agents, toolbox, config.mcp), backends)
            findings += [await _agent(name, checker) for name in agents.named]
        except SetupError as error:
            if not any(each.detail == str(error) for each in findings):
                findings.append(Finding("problem", "config", str(error)))
            findings.append(Finding("unsure", "the rest", "not tried until that is mended"))
    return findings


def _hook(hook: HookConfig) -> Finding:
    """Of one that the toolbox has imported."""
    kind, _, name = hook.section.partition(".")
    subject, said = f"{kind.removesuffix('s')} {name}", f"{hook.python} was imported"
    if kind == "guards":
        return Finding("ok", subject, said)
    return Finding("unsure", subject, f"{said}; only a user's turn tries the credentials")


def _found(subject: str, problem: str, otherwise: str) -> Finding:
    return Finding("problem" if problem else "ok", subject, problem or otherwise)


def _in_full(error: Refusal | BackendError) -> str:
    return f"{error} ({error.detail})" if error.detail else str(error)


def _hosted_models(config: Config) -> list[str]:
    names = [default_model(config)]
    for agent in config.agents.values():
        names += [] if agent.backend else [agent.model, *agent.fallback_models]
    known = HOSTS.keys() | config.providers.keys()
    return [name for name in dict.fromkeys(names) if name and name.partition(":")[0] in known]


def _providers(config: Config) -> dict[str, ProviderConfig]:
    """Those with a section or that a model names, unless they take users' own keys."""
    prefixes = [name.partition(":")[0] for name in _hosted_models(config)]
    sections = dict.fromkeys(prefixes, ProviderConfig()) | config.providers
    return {name: each for name, each in sections.items() if not each.api_key_from}


def _webhook(name: str, section: WebhookConfig, environ: Mapping[str, str]) -> Finding:
    try:
        Receiver(name, section, environ)
    except SetupError as error:
        return Finding("problem", f"webhook {name}", str(error))
    return Finding("ok", f"webhook {name}", "its URL and secret are well formed; nothing was sent")


async def _python_tool(name: str, section: ToolConfig, redact: Redactor) -> Finding:
    try:
        await in_thread(import_function, name, section, redact)
    except SetupError as error:
        return Finding("problem", f"tool {name}", str(error))
    return Finding("ok", f"tool {name}", f"{section.python} was imported")


async def _backends(config: Config, backends: Backends) -> list[Finding]:
    async def workspace(name: str) -> Finding:
        try:
            await backends.workspaces.check(name)
        except (Refusal, BackendError) as error:
            return Finding("problem", f"workspace {name}", _in_full(error))
        return Finding("ok", f"workspace {name}", "it can be reached")

    findings = [
        Finding("ok", f"backend {each.name}", _usable(each.detection))
        if each.detection.available
        else Finding("problem", f"backend {each.name}", each.detection.whole_detail)
        for each in await backends.list()
        if each.enabled
    ]
    if findings:
        findings.append(_data_dir(Path(config.server.data_dir)))
    return findings + await asyncio.gather(*map(workspace, config.workspaces))


def _usable(found: Detection) -> str:
    return ". ".join(filter(None, [f"version {found.version or 'unknown'}", found.exposes]))


def _data_dir(folder: Path) -> Finding:
    folder = folder.absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    problem = "" if writable else f"this user cannot write in {nearest}"
    return _found("data_dir", problem, f"{folder} can be written")


def _models(config: Config, models: Models) -> list[Finding]:
    names = [f"local:{name}" for name in config.local.models]
    if needs_default_model(config):
        names.insert(0, models.default)
    findings = []
    for name in dict.fromkeys(names):
        try:
            models.check(name)
        except Refusal as refusal:
            findings.append(Finding("problem", f"model {name}", refusal.whole_problem))
        else:
            if name.startswith("local:"):
                findings.append(Finding("unsure", f"model {name}", "its weights were not loaded"))
    return findings


async def _agent(name: str, checker: ConfigChecker) -> Finding:
    try:
        await check_named_agent(name, checker)
    except Refusal as refusal:
        return Finding("problem", f"agent {name}", _in_full(refusal).removeprefix("config."))
    return Finding("ok", f"agent {name}", "all that it names is there")
