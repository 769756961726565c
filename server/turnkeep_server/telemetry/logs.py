"""Logging: one line a record on stderr, for structlog and the standard library alike."""

import json
import logging
import re
import sys
from collections.abc import MutableMapping
from typing import Any, TextIO


def configure_logging(
    level: str = "info", stream: TextIO | None = None, *, process: int | None = None
) -> None:
    """Writes JSON lines, or readable ones to a terminal. Tracebacks never show local variables.

    `process` is a server's number under a supervisor, which goes in each line.
    """
    _import_structlog_without_rich()
    import structlog

    stream = stream or sys.stderr
    context: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    if process is not None:
        context.append(lambda _logger, _method, record: {**record, "process": process})
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *context],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _readable if stream.isatty() else _json,
            ],
        )
    )
    threshold = logging.getLevelNamesMapping()[level.upper()]
    # Libraries log URLs and headers below warning, and those may hold secrets.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("turnkeep")
    ours.setLevel(threshold)
    structlog.configure(
        processors=[*context, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: ours,
    )


def _import_structlog_without_rich() -> None:
    # structlog imports rich if it can, for renderers that we never use: a slower, larger server.
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import structlog  # noqa: F401
    finally:
        del sys.modules["rich"]


def _json(_logger: object, _method: str, record: MutableMapping[str, Any]) -> str:
    first = {key: record.pop(key) for key in ("time", "level", "event") if key in record}
    return json.dumps(first | dict(record), default=str)


def _readable(_logger: object, _method: str, record: MutableMapping[str, Any]) -> str:
    trace = record.pop("exception", "")
    words = [record.pop("time")[11:19], f"{record.pop('level'):<7}", str(record.pop("event", ""))]
    words += [f"{key}={_word(value)}" for key, value in record.items()]
    # A traceback's lines are marked, so that text within one cannot pass for a record.
    lines = [" ".join(words), *(f"    | {line}" for line in trace.splitlines())]
    return "\n".join(map(_printable, lines))


def _word(value: object) -> str:
    text = str(value)
    return text if re.fullmatch(r"[^\s\"'=]+", text) else json.dumps(text, ensure_ascii=False)


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
