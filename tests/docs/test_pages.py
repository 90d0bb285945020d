"""What can be checked in the manual without running it: links, and the names of commands, options and keys."""

import configparser
import itertools
import json
import re
import shlex
from urllib.parse import urlsplit

import click
import pytest

from support.certificates import Authority
from support.manual import PAGES, ROOT, Page
from tailrace.tools.cli.ctl import VERBS
from tailrace.tools.cli.main import main
from tailrace.tools.config.listeners import Overrides
from tailrace.tools.config.load import load_config

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


@each_page
def test_links_resolve(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            target = page.path.parent / (link.path or page.path.name)
            assert target.is_file(), link.geturl()
            assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


def test_the_readme_leads_to_every_page():
    reached = {urlsplit(link).path for link in PAGES["README"].links}
    assert {str(page.path.relative_to(ROOT)) for page in PAGES.values()} - reached == {"README.md"}


def calls_in(page):
    """The arguments of each `tailrace` in a page's commands, its inline code, a unit file or `docker run`."""
    units = [line for text in page.code("ini") for line in re.findall(r"^ExecStart=\S*/(.*)", text, re.MULTILINE)]
    for line in page.code("sh") + page.inline_code + units:
        for call in re.findall(r"(?:^|[|(] ?|/bin/|\d )tailrace ([^|>)#]+)", line):
            yield shlex.split(call)


@each_page
def test_commands_and_their_options_exist(page):
    for words in calls_in(page):
        command, rest = main, list(words)
        while isinstance(command, click.Group) and rest and rest[0][0].islower():
            command = command.get_command(click.Context(command), rest.pop(0))
            assert command is not None, words
        known = {
            name for each in command.get_params(click.Context(command)) for name in each.opts + each.secondary_opts
        }
        assert {option for word in rest for option in re.findall(r"^\[?(--?[a-z][a-z-]*)", word)} <= known, words
        if command.name == "ctl":
            verb = next(itertools.dropwhile(lambda word: word.startswith("-"), rest), "help")
            assert verb in {*VERBS, "help", "VERB"}, words


@each_page
def test_make_targets_exist(page):
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    for line in page.code("sh") + page.inline_code:
        for named in re.findall(r"\bmake ((?:[a-z-]+\b ?)+)", line):
            assert set(named.split()) <= set(targets), line


@each_page
def test_configuration_examples_load(page, tmp_path, monkeypatch):
    """A page's blocks add up to one file."""
    blocks = [text for text in page.code("ini") if "[Unit]" not in text]
    text = "".join(blocks)
    if "auth_ldap" in text:
        pytest.importorskip("ldap", reason="python-ldap is missing: see docs/development.md")
    if "/etc/tailrace/" in text:
        authority = Authority(tmp_path)
        text = re.sub(
            r"(cacertfile|certfile|keyfile) *= */etc/\S+", lambda m: f"{m[1]} = {getattr(authority, m[1])}", text
        )
    monkeypatch.setenv("HOSTNAME", "here")
    (tmp_path / "tailrace.conf").write_text(text)
    assert load_config(tmp_path / "tailrace.conf", Overrides(None, {}, 0)).notices == []


def test_the_unit_file_and_the_container_start_the_broker():
    page = PAGES["deployment"]
    unit = configparser.ConfigParser()
    unit.read_string(page.code("ini")[0])
    serve = main.get_command(click.Context(main), "serve")
    _, verb, *arguments = shlex.split(unit["Service"]["ExecStart"])
    options, left, _ = serve.make_parser(click.Context(serve)).parse_args(arguments)
    assert (verb, left, str(options["data_dir"])) == ("serve", [], f"/var/lib/{unit['Service']['StateDirectory']}")

    [recipe] = page.code("dockerfile")
    assert json.loads(re.search(r"^CMD (.*)", recipe, re.MULTILINE)[1]) == ["serve"]
    assert set(re.findall(r"TAILRACE_\w+", recipe)) <= {each.envvar for each in serve.params}
