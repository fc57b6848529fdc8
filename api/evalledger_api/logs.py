"""Sets up the server's JSON logs. They name routes, codes and ids, and never anything that a caller wrote."""

import json
import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import LedgerError

logger = structlog.get_logger()


def _redact_exception(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    """Logs only the type and stack of another library's exception, whose message might quote a caller's data."""
    exc_info = entry.pop("exc_info", None)
    if exc_info:
        error = exc_info[1] if isinstance(exc_info, tuple) else sys.exception()
        entry["error"] = error.message if isinstance(error, LedgerError) else type(error).__name__
        if error and not isinstance(error, LedgerError):
            entry["stack"] = traceback.format_tb(error.__traceback__)
    return entry


def log_as_json(level: int = logging.INFO) -> None:
    """Sends our logs from `level` up, and the warnings of libraries, to standard error as JSON lines."""
    steps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _redact_exception,
    ]
    renderer = structlog.processors.JSONRenderer(
        lambda entry, **options: mask_credentials(json.dumps(entry, **options))
    )
    structlog.configure(
        [*steps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=steps))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
