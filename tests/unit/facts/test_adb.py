"""The real adb client, against a stand-in server."""

import json

import pytest

from tests.support.commands import cli, write_files
from tests.support.phone import PHONE, adb_server


@pytest.fixture
def dump(tmp_path):
    return write_files(tmp_path / "dump", PHONE)


@pytest.mark.external
@pytest.mark.parametrize("modern", [True, False])
def test_a_phone_gives_the_facts_of_its_dump(dump, monkeypatch, modern):
    with adb_server(monkeypatch, {"A1": ("device", dump)}, modern):
        result = cli("facts", "--adb", "--json")
    assert result.stderr == ""
    assert json.loads(result.stdout) == json.loads(cli("facts", "--dump", dump, "--json").stdout)


@pytest.mark.external
def test_a_serial_picks_among_several(dump, monkeypatch, tmp_path):
    with adb_server(monkeypatch, {"A1": ("device", tmp_path), "B2": ("device", dump)}):
        assert json.loads(cli("facts", "--adb", "B2", "--json").stdout)["soc.model"] == "sm8450"


@pytest.mark.external
@pytest.mark.parametrize(
    ("states", "serial", "message"),
    [
        ({}, [], "no device"),
        ({"A1": "device", "B2": "device"}, [], "several devices: A1, B2"),
        ({"A1": "unauthorized"}, [], "accept its prompt"),
        ({"A1": "offline"}, [], "A1 is offline"),
        ({"A1": "device"}, ["C3"], "no device C3"),
    ],
)
def test_without_one_usable_device_the_error_says_why(dump, monkeypatch, states, serial, message):
    with adb_server(monkeypatch, {name: (state, dump) for name, state in states.items()}):
        result = cli("facts", "--adb", *serial)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.external
def test_a_phone_that_goes_away_is_not_taken_for_an_empty_one(dump, monkeypatch):
    with adb_server(monkeypatch, {"A1": ("device", dump)}, unplugged=True):
        assert "lost A1" in cli("facts", "--adb").stderr


def test_a_missing_client_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "adb is not on PATH" in cli("facts", "--adb").stderr
