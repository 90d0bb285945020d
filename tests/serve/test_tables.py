"""Listings on a terminal."""

import sys

from tailrace.tools.cli.manners import print_rows


def test_a_long_table_looks_like_a_short_one(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    rows = [{"name": "注文", "messages_ready": 12, "policy": None}, {"name": "[b]\x1b", "messages_ready": 3}]
    shown = []
    for copies in 1, 200:
        print_rows(rows * copies, list(rows[0]))
        shown.append(capsys.readouterr().out.splitlines())
    assert shown[0][1].split() == ["注文", "12", "-"]
    assert shown[1] == shown[0][:1] + shown[0][1:] * 200
