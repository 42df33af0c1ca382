"""The Markdown files' links lead somewhere, and their `daemonfit` command lines are ones that the command takes."""

import argparse
import os
import re
import shlex
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from agent.cli.flags import ENV_PREFIX
from agent.cli.main import COMMANDS, SERVICES, main
from tests.testbed.sandbox import PROJECT

PAGES = sorted(
    [*PROJECT.glob("*.md")]
    + [page for top in ("agent", "benchmarks", "daemonset", "docs", "tests") for page in (PROJECT / top).rglob("*.md")]
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def anchors(page):
    """As GitHub makes them."""
    tokens, seen = blocks(page), Counter()
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(span.content for span in tokens[position + 1].children)
            anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def resolves(page, link):
    address = urlsplit(link)
    target = page.parent / unquote(address.path) if address.path else page
    return bool(address.scheme) or (target.exists() and (not address.fragment or address.fragment in anchors(target)))


def command_lines(page):
    """The arguments of each. A block that is marked `text` holds output."""
    for block in blocks(page):
        if block.type in ("fence", "code_block") and block.info != "text":
            for line in re.findall(r"^ *(?:kubectl )?daemonfit (.*)", block.content.replace("\\\n", ""), re.MULTILINE):
                yield shlex.split(re.split(r" [|>&;]", line)[0], comments=True)


@each_page
def test_every_link_resolves(page):
    links = [link for span in spans(page) if (link := span.attrs.get("href") or span.attrs.get("src"))]
    assert [link for link in links if not resolves(page, link)] == []


class Parsed(BaseException):
    """Stops a command before it does anything."""


@each_page
def test_every_command_line_parses(page, monkeypatch):
    parse = argparse.ArgumentParser.parse_intermixed_args

    def only_parse(parser, arguments):
        parse(parser, arguments)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_intermixed_args", only_parse)
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        monkeypatch.delenv(name)
    for arguments in command_lines(page):
        with pytest.raises(Parsed):
            main(arguments)


def test_the_readme_leads_to_every_page_of_the_manual():
    linked = {PROJECT / urlsplit(span.attrs.get("href", "")).path for span in spans(PROJECT / "README.md")}
    assert set((PROJECT / "docs").glob("*.md")) <= linked


def test_the_table_of_commands_has_every_command():
    table = (PROJECT / "docs/commands.md").read_text().partition("\n## ")[0]
    assert set(COMMANDS) - set(SERVICES) <= set(re.findall(r"`([a-z-]+)`", table))
