"""What `cache list` shows of a decision."""

import json
from dataclasses import replace

import pytest

from policy_engine import Engine
from policy_engine.cache.digests import digest
from policy_engine.cache.records import Rank, Record, Records
from policy_engine.cache.store import Store
from policy_engine.resolver.request import Request
from policy_engine.types.trial import Status, Trial
from tests.support.commands import cli

WINNER = Trial(candidate="cpu", provider="cpu", status=Status.CHOSEN, cost=0.8, speedup=1.25)
RECORD = Record({"model": digest("m")}, "m", 1.0, (WINNER,), Rank.REAL, path="/srv/m.onnx")


@pytest.fixture
def listed(cache_dir):
    """Saves a record, and returns the lines of the table and the JSON."""

    def show(record):
        Records(Store([str(cache_dir)])).save(record)
        return cli("cache", "list").stdout.splitlines(), json.loads(cli("cache", "list", "--json").stdout)[0]

    return show


def test_a_confirmed_gain_is_listed(listed):
    lines, entry = listed(RECORD)
    assert (lines[2].split()[2], entry["speedup"]) == ("1.25x", 1.25)


@pytest.mark.parametrize(
    "changes",
    [
        {"confirmed": False},
        {"rejected": 1.0},
        {"setbacks": 1, "trials": (replace(WINNER, speedup=None),)},
        {"trials": ()},
    ],
    ids=["unconfirmed", "rejected", "provisional", "by rules"],
)
def test_an_unproven_gain_has_no_figure(listed, changes):
    lines, entry = listed(RECORD._replace(**changes))
    assert "-" in lines[2].split() and entry["speedup"] is None


@pytest.mark.parametrize(("path", "shown"), [("/srv/m.onnx", "m  /srv/m.onnx"), (None, "m")])
def test_the_path_is_listed_where_it_is_known(listed, path, shown):
    lines, entry = listed(RECORD._replace(path=path))
    assert (lines[1], entry["path"]) == (shown, path)


def test_at_80_columns_no_name_path_or_figure_is_split(listed):
    name, winner = "ch_ppocr_mobile_v2.0_cls_infer", replace(WINNER, unrewritten={"status": "slower"})
    path = f"/opt/service/.venv/lib/python3.11/site-packages/rapidocr_onnxruntime/models/{name}.onnx"
    long = RECORD._replace(model=name, path=path, trials=(winner,), rank=Rank.SEEDED, setbacks=1)
    (header, model, *rows), entry = listed(long)
    assert model.split() == [name, path] and max(map(len, [header, *rows])) <= 80
    assert {entry["model_id"], "rewritten", "1.25x", "provisional)"} <= set(" ".join(rows).split())


def test_a_record_has_its_models_absolute_path(conv_model, monkeypatch):
    monkeypatch.chdir(conv_model.parent)
    assert Engine().resolver.context(Request(conv_model.name)).record().path == str(conv_model)


def test_a_model_given_as_bytes_has_no_path(conv_model):
    assert Engine().resolver.context(Request(conv_model.read_bytes())).record().path is None
