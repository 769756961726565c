"""A hook is a function of the operator's that the server calls itself, and no model does."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog

from turnkeep.context import ToolContext, ToolError
from turnkeep_server.base.errors import NoCredentials, SetupError
from turnkeep_server.base.redaction import Redactor
from turnkeep_server.config.hooks import HookConfig
from turnkeep_server.tools.python.finding import context_parameters, find_function
from turnkeep_server.tools.python.running import Busy, FunctionRunner, Stuck, fit_for_log
from turnkeep_server.tools.threads import ToolLoop

_REASON_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class Failed:
    """What a call comes to if the function raises, or takes too long."""

    error: BaseException


class Hook:
    def __init__(self, config: HookConfig, loop: ToolLoop, redact: Redactor) -> None:
        """Imports the function, so it may block. Raises `SetupError`."""
        self._key, self._redact = f"{config.section}.{config.key}", redact
        self._function = find_function(self._key, config.python, config.folder, redact)
        try:
            self._context_names = _context_names(self._function, config.subject)
        except (TypeError, ValueError):
            takes = f"{config.subject}, and optionally " if config.subject else "only "
            raise SetupError(f"{self._key}: the function must take {takes}a ToolContext") from None
        is_async = inspect.iscoroutinefunction(self._function)
        self._runner = FunctionRunner(config.section, is_async, config.timeout, loop)

    async def call(self, context: ToolContext, *subject: object) -> object:
        """What the function returns, or `Failed`."""
        named = dict.fromkeys(self._context_names, context)
        try:
            return await self._runner.run(
                lambda: self._function(*subject, **named), lambda value: value, Failed
            )
        except Stuck:
            return Failed(TimeoutError("too many of its earlier calls are stuck"))
        except (Busy, TimeoutError):
            return Failed(TimeoutError(f"it took more than {self._runner.timeout:g} s"))

    async def credentials(self, context: ToolContext) -> object:
        """What the function returns, unless that is None. Raises `NoCredentials`."""
        value = await self.call(context)
        if value is None:
            raise NoCredentials("this user has none")
        if not isinstance(value, Failed):
            return value
        error = value.error
        if isinstance(error, ToolError) and str(error):
            raise NoCredentials(self._redact(str(error))[:_REASON_CHARACTERS])
        # Its message is left out, since that may quote the very credentials.
        trace = "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
        self.log("credentials could not be fetched", trace, context)
        raise NoCredentials("fetching them failed, and the server's log says where")

    def log(self, event: str, trace: str, context: ToolContext) -> None:
        structlog.get_logger().warning(
            event,
            function=self._key,
            session_id=context.session_id,
            exception=fit_for_log(trace, self._redact),
        )

    def close(self) -> None:
        self._runner.close()


def _context_names(function: Callable[..., Any], subject: str) -> list[str]:
    """The parameters annotated with `ToolContext`, or else the one that needs a value."""
    signature, given = inspect.signature(function), [subject] if subject else []
    others = list(signature.parameters.values())[len(given) :]
    required = [
        each.name
        for each in others
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    names = context_parameters(function) or required[:1]
    signature.bind(*given, **dict.fromkeys(names))
    return names
