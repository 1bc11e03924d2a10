import base64
import json
from datetime import UTC, datetime
from importlib import resources

import jsonschema
import pytest

from policy_engine import FleetError
from policy_engine.fleet.manifest import Canary, Change, Manifest, Release, bucket, read_manifest
from tests.support.releases import COMMITS, FIXTURES

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FILES = {"policy.yaml": "0" * 64}
CANARY = Canary(Release("r2", FILES), 0.5, within=("{label.site: a}",), since=NOW)
MANIFEST = Manifest(2, NOW, Release("r1", FILES), CANARY, change=Change("publish", "r2", NOW))
DRAWN = next(host for host in map(str, range(99)) if bucket(host, "r2") < CANARY.share)


def read_with(**changes):
    return read_manifest(json.dumps(json.loads(MANIFEST.to_payload()) | changes).encode())


def test_a_manifest_reads_back_as_it_was_written():
    assert read_manifest(MANIFEST.to_payload()) == MANIFEST


def test_a_manifest_fits_the_published_schema():
    schema = resources.files("policy_engine_schemas").joinpath("release.schema.json").read_bytes()
    jsonschema.validate(json.loads(MANIFEST.to_payload()), json.loads(schema))


@pytest.mark.parametrize("commit", COMMITS)
def test_a_released_commits_manifest_is_read_whole(commit):
    envelope = json.loads((FIXTURES / commit / "fleet/store/manifest.json").read_bytes())
    payload = base64.b64decode(envelope["payload"])
    stored, again = json.loads(payload), json.loads(read_manifest(payload).to_payload())
    assert stored.pop("canary").items() <= again["canary"].items()
    assert stored.items() <= again.items()


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FleetError, match="newer format 2"):
        read_with(version=2)


@pytest.mark.parametrize(
    "changes",
    [
        {"version": "1"},
        {"sequence": 0},
        {"expires": "2030-01-01T00:00:00"},
        {"canary": "r2"},
        {"earlier": ["../r1"]},
        {"stable": {"name": "r1\n", "files": FILES}},
        {"stable": {"name": "r1", "files": {"policy.yaml": "../manifest.json"}}},
    ],
)
def test_a_wrong_value_makes_a_manifest_malformed(changes):
    with pytest.raises(FleetError, match="malformed"):
        read_with(**changes)


@pytest.mark.parametrize("path", ["../a.yaml", "/a.yaml", "c:a.yaml", "a//b.yaml", "Release.json"])
def test_a_path_stays_inside_its_release(path):
    with pytest.raises(FleetError, match="leaves the release"):
        read_with(stable={"name": "r1", "files": FILES | {path: "0" * 64}})


@pytest.mark.parametrize(("fits", "name"), [(True, "r2"), (False, "r1")])
def test_a_share_is_taken_only_from_the_hosts_that_it_is_within(fits, name):
    assert MANIFEST.release_for(DRAWN, lambda _: fits).name == name
