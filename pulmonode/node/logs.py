"""A log without patient data, in which no sender can write a line.

Exceptions and libraries quote the values that they stumble on. So an exception is logged by its type and
frames alone, a library's error by its place alone, and the DICOM libraries not at all.
"""

import json
import logging
import re
import sys
import textwrap
import threading
import traceback
from datetime import UTC, datetime

from pulmonode.node.store.room import is_disk_full


def trace_of(error: BaseException) -> str:
    """Where an exception and its causes were raised, without their messages."""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{trace_of(cause) if cause else ''}{frames}{type(error).__qualname__}\n"


def _text_and_trace(record: logging.LogRecord) -> tuple[str, str]:
    """The trace is the exception's, or the text in `extra["trace"]`."""
    if record.name.partition(".")[0] == "pulmonode":
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in record.getMessage())
    else:
        text = f"{record.name} reported an error at {record.filename}, line {record.lineno}"
    error = record.exc_info[1] if record.exc_info else None
    return text, trace_of(error) if error else getattr(record, "trace", "")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text, trace = _text_and_trace(record)
        job = re.match(r"job ([0-9]+) ", text)
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": text,
            "job": job and int(job[1]),
            "trace": trace,
        }
        return json.dumps({name: value for name, value in fields.items() if value})


class _TextFormatter(logging.Formatter):
    """One line a record. A trace follows it indented."""

    def format(self, record: logging.LogRecord) -> str:
        text, trace = _text_and_trace(record)
        return f"{self.formatTime(record)} {record.levelname} {text}\n{textwrap.indent(trace, '  ')}".rstrip()


def _log_uncaught(error: BaseException | None) -> None:
    logging.getLogger(__name__).error("An exception was not handled", exc_info=error)


def start_logging(level: int = logging.INFO, *, as_json: bool = False) -> None:
    """Log to standard error. It takes over the process's logging, so only a command calls it."""
    from pynetdicom import _config

    from pulmonode.node.store.postgresql import is_outage

    def is_news(record: logging.LogRecord) -> bool:
        """A full disk or an outage is told once, and not with a trace by everything that meets it."""
        error = record.exc_info[1] if record.exc_info else None
        return not (is_disk_full(error) or is_outage(error))

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    handler.addFilter(is_news)
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    # A record that cannot be written would be reported with its arguments, and its exception's message.
    logging.raiseExceptions = False
    logging.getLogger("pulmonode").setLevel(level)
    # DBOS adds a handler of its own unless it finds one.
    logging.getLogger("dbos").addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    for name in ("pydicom", "pynetdicom", "py.warnings"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    # Otherwise pynetdicom describes every message before it finds that nobody listens.
    _config.LOG_HANDLER_LEVEL = "none"
    threading.excepthook = lambda failure: _log_uncaught(failure.exc_value)
    sys.unraisablehook = lambda failure: _log_uncaught(failure.exc_value)
    sys.excepthook = lambda _kind, error, _frames: _log_uncaught(error)
