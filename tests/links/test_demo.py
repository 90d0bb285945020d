def test_the_demo_shows_its_commands_checks_its_counts_and_leaves_nothing(cli, tmp_path):
    output = cli("demo", "--messages", 3000, env={"TMPDIR": str(tmp_path)}).stdout.decode()
    for shown in ("$ tailrace replay orders --from 1500", "--group audit", "$ tailrace shovel add", "$ kill -9"):
        assert shown in output
    assert output.count("Checked:") == 3
    assert "west has all 3,000 messages" in output
    assert list(tmp_path.iterdir()) == []
