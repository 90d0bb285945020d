"""Splits a configuration file into its settings."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

_SPACE: Final = r"[^\S\n]"  # Lines that are pasted from a web page hold no-break spaces.
_LINE: Final = re.compile(
    rf"""{_SPACE}*(?:
        (?P<key>[\w.\\-]+){_SPACE}*={_SPACE}*(?:'''(?P<long>(?s:.*?))'''|'(?P<quoted>[^'\n]*)'|(?P<bare>[^#\n]*))
        | include{_SPACE}+(?P<include>[^#\n]+)
    )?{_SPACE}*(?:\#.*)?$""",
    re.MULTILINE | re.VERBOSE,
)


class ConfigError(Exception):
    """The configuration cannot be used. The text says where, and why."""


class Setting(NamedTuple):
    key: str
    value: str
    place: str


def read_file(path: Path, including: tuple[Path, ...] = ()) -> Iterator[Setting]:
    """The settings of a file and of those it includes, in order. A folder stands for its `*.conf` files."""
    if path.is_dir():
        for file in sorted(path.glob("*.conf")):
            yield from read_file(file, including)
        return
    if path.resolve() in including:
        raise ConfigError(f"{path} includes itself.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for setting in read_text(text, str(path)):
        if setting.key:
            yield setting
            continue
        files = sorted(glob.glob(setting.value, root_dir=path.parent))
        if not files and "*" not in setting.value:
            raise ConfigError(f"{setting.place}: there is no file {path.parent / setting.value} to include.")
        for name in files:
            yield from read_file(path.parent / name, (*including, path.resolve()))


def read_text(text: str, source: str) -> Iterator[Setting]:
    """An `include` comes back as a setting with no key."""
    position, number = 0, 1
    while position < len(text):
        place = f"{source}, line {number}"
        line = _LINE.match(text, position)
        if line is None:  # The line is not quoted, as it may hold a password.
            raise ConfigError(f"{place}: expected `key = value`.")
        position, number = line.end() + 1, number + line[0].count("\n") + 1
        if line["include"]:
            yield Setting("", line["include"].strip(), place)
        elif line["key"]:
            yield Setting(line["key"], _value(line, place), place)


def _value(line: re.Match[str], place: str) -> str:
    if line["bare"] is None:
        return line["long"].strip() if line["quoted"] is None else line["quoted"]
    value = line["bare"].strip()
    if value.startswith("'"):
        raise ConfigError(f"{place}: the quotes around the value of {line['key']} do not match.")
    if len(value) > 1 and value[0] + value[-1] in ('""', "\u201c\u201d", "\u2018\u2019"):
        # RabbitMQ would keep them, which is seldom what was meant.
        way_out = "Use single quotes, and put those inside them if they belong to it"
        raise ConfigError(f"{place}: the quotes around the value of {line['key']} would be part of it. {way_out}.")
    if not value:
        raise ConfigError(f"{place}: {line['key']} has no value.")
    if line.string[line.end("bare") :].startswith("#") and not line["bare"][-1].isspace():
        raise ConfigError(f"{place}: a # would cut the value of {line['key']} short. Put the value in single quotes.")
    try:
        return re.sub(r"\$\((\w+)\)", lambda variable: os.environ[variable[1]], value)
    except KeyError as missing:
        raise ConfigError(f"{place}: the environment variable {missing.args[0]} is not set.") from None
