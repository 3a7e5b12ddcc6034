"""Configures a service's logging to standard error: text on a terminal, otherwise JSON lines.

Values in a record's `extra` become keys of its JSON object, by which a log collector can filter.
"""

import logging
import os
import sys

from pythonjsonlogger.json import JsonFormatter

from simyard.errors import OptionError, format_unknown_name

FORMAT_VARIABLE, LEVEL_VARIABLE = "SIMYARD_LOG_FORMAT", "SIMYARD_LOG_LEVEL"

_FORMATS = {
    "text": logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"),
    "json": JsonFormatter(
        ["levelname", "name", "message"],
        rename_fields={"levelname": "level", "name": "logger"},
        timestamp="time",
    ),
}
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_PACKAGES = ("simyard", "simyard_server", "simyard_learner", "simyard_evaluator")


def configure_logging(quiet: bool) -> None:
    """Configure the root logger from SIMYARD_LOG_FORMAT and SIMYARD_LOG_LEVEL.

    `quiet` changes the default level from info to warning, for a service that shares a terminal.
    """
    log_format = os.environ.get(FORMAT_VARIABLE) or ("text" if sys.stderr.isatty() else "json")
    level = os.environ.get(LEVEL_VARIABLE) or ("warning" if quiet else "info")
    for name, value, valid_values in (
        (FORMAT_VARIABLE, log_format, _FORMATS),
        (LEVEL_VARIABLE, level, _LEVELS),
    ):
        if value.lower() not in valid_values:
            raise OptionError(format_unknown_name(name, value, valid_values))
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMATS[log_format.lower()])
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(_LEVELS[level.lower()])
