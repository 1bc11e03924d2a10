"""A release carries decisions, and identical hosts take them in place of measuring."""

import shutil
from dataclasses import replace

import pytest

from policy_engine import Engine
from policy_engine.cache import published
from policy_engine.cache.records import Rank, Record, Records
from policy_engine.cache.store import Store
from policy_engine.resolver.lookup import with_published
from policy_engine.resolver.request import Request
from policy_engine.tuning import artifacts
from policy_engine.tuning.tuner import Tuner
from policy_engine.types.declarations import Settings
from policy_engine.types.trial import Status, Trial
from tests.integration.fleet.conftest import policy
from tests.integration.resolver.test_transforms import FEED, answer, applied
from tests.support import standin, transforming
from tests.support.commands import record_of, write_files
from tests.support.models import with_ballast

CHOSEN = Trial(candidate="cpu", provider="cpu", status=Status.CHOSEN, cost=1.0, latency_ms=1.0)


def host(cache="second", **keywords):
    return Engine("host", **{"cache_dir": cache, "workers": 1024, **keywords})


def known(engine, model):
    return engine.resolver.known(engine.resolver.context(Request(model)))


@pytest.fixture
def model(fleet, tmp_path):
    write_files(tmp_path, {"p.yaml": policy("a")})
    return with_ballast(tmp_path / "m.onnx")


@pytest.fixture
def record(model):
    """A settled record for p.yaml on this machine. No trial was run for it."""
    return Engine("p.yaml", workers=1024).resolver.context(Request(model, inputs=FEED)).record([CHOSEN])


def publish(fleet, *records):
    shutil.rmtree("first", ignore_errors=True)
    for saved in records:
        Records(Store(["first"])).save(saved)
    return fleet.sign("publish", "p.yaml", "--decisions", "first")


def carried(fleet):
    return (fleet.folder / "host/policy.yaml").resolve().with_name(published.FILE)


@pytest.mark.external
@pytest.mark.parametrize("measured_on", [{"inputs": FEED}, {"shapes": {"x": [1, 3]}}], ids=["real", "seeded"])
def test_an_identical_host_measures_nothing_and_makes_its_own_models(
    fleet, model, measured_on, install_plugin, monkeypatch
):
    install_plugin("transforming_plugin", transforming.SOURCE)
    monkeypatch.setenv("STANDIN_REWRITES", "lighten")
    monkeypatch.setattr(artifacts, "_LEAST_GAIN", -100)
    monkeypatch.setattr(artifacts, "_LEAST_SHARE", -(10**6))
    first = Engine("p.yaml", cache_dir="first", workers=1024).decide(model, **measured_on)
    assert "carries 1 decision." in fleet.publish("a", "--decisions", "first").stderr
    shutil.rmtree("first")
    fleet.pulled()
    assert str(fleet.folder) not in carried(fleet).read_text()

    plain = host(cached_only=True).create_session(model, inputs=FEED)
    assert (plain.decision.source, applied(plain), answer(plain)) == ("cache", [], [2, 6, 12])
    with monkeypatch.context() as patch:
        patch.delattr(Tuner, "measure")
        for engine in (host(), host(cached_only=True)):
            session = engine.create_session(model, **measured_on)
            assert (session.decision.source, applied(session)) == ("cache", ["lighten"])
            assert record_of(session.decision).created == record_of(first).created
            assert record_of(session.decision).compiled.folder in session._model_path
            assert (answer(session), session.get_modelmeta().producer_name) == ([2, 6, 12], "")
        session = host("third").create_session(model, inputs=FEED)
        assert (applied(session), record_of(session.decision).rank) == (["lighten"], Rank.REAL)
    monkeypatch.setenv("STANDIN_REWRITES", "")
    other = host("other").decide(model, inputs=FEED, overrides={"session": {"enable_mem_pattern": False}})
    assert other.source == "measured"


def test_only_settled_records_of_this_policy_are_published_and_without_errors(fleet, record):
    def other(number, **changes):
        return record._replace(key={**record.key, "CPU budget": number}, **changes)

    failed = Trial(candidate="npu", provider="qnn", status=Status.FAILED, reason="/home/me/secret")
    with_path = replace(CHOSEN, settings={"options": {"cache_dir": "/home/me"}})
    unfit = [
        other(2, setbacks=1),
        other(3, rejected=1.0),
        other(4, trials=(with_path,)),
        record._replace(key={**record.key, "plan": "another"}),
    ]
    for records, message in (((), "holds no decisions"), (unfit, "no decision can be published (1 ")):
        result = publish(fleet, *records)
        assert (result.exit_code, message in result.stderr) == (1, True)
        assert not (fleet.folder / "store").exists()
    private = record._replace(trials=(CHOSEN, failed), notes=("secret",), warnings=("secret",))
    summary = publish(fleet, private, *unfit).stderr
    for part in ("carries 1 decision.", "1 provisional", "1 rejected", "1 with a path", "1 measured under"):
        assert part in summary
    fleet.pulled()
    assert "secret" not in carried(fleet).read_text()


def test_too_many_decisions_are_refused(fleet, record, monkeypatch):
    monkeypatch.setattr(published, "MAX_BYTES", 100)
    assert "the decisions take more than" in publish(fleet, record).stderr


def test_a_form_that_a_candidate_needs_serves_other_hosts(fleet, model, install_plugin):
    install_plugin("standin_plugin", standin.SOURCE)
    write_files(fleet.folder, {"p.yaml": policy("a").replace("[cpu]", "[imprecise]")})
    remedy = {"options": {"error": 0.0, "sleep_ms": 20}}
    mended = replace(CHOSEN, candidate="imprecise", provider="imprecise", settings=remedy)
    publish(
        fleet, Engine("p.yaml", workers=1024).resolver.context(Request(model, inputs=FEED)).record([mended])
    )
    fleet.pulled()
    assert known(host(), model).trials == (mended,)


def test_a_record_serves_only_whole_for_its_key_and_with_settings_that_tuning_offers(fleet, model, record):
    publish(fleet, record)
    fleet.pulled()

    def found():
        return known(host(), model)

    assert found().created == record.created
    assert host().decide(model, inputs=FEED).source == "cache"
    library = {"options": {"backend_path": "x.so"}}
    unrewritten = CHOSEN.summary() | {"settings": library}
    sound = carried(fleet).read_bytes()
    for data in (
        sound[:-40],
        sound.replace(b'"latency_ms": 1.0', b'"latency_ms": 2.0'),
        sound.replace(b'"version": 1', b'"version": 2'),
        published.write([record._replace(key={**record.key, "CPU budget": 2})]),
        published.write([record._replace(trials=(replace(CHOSEN, settings=library),))]),
        published.write([record._replace(trials=(replace(CHOSEN, unrewritten=unrewritten),))]),
        published.write([record._replace(workaround=Settings(config={"ep.qnn.backend_path": "x.so"}))]),
    ):
        carried(fleet).write_bytes(data)
        assert found() is None
    carried(fleet).write_bytes(sound)
    Records(Store(["second"])).save(record._replace(rejected=record.created + 1))
    assert found().rejected


@pytest.mark.parametrize(
    ("status", "changes", "prevails"),
    [
        (Status.CHOSEN, {"created": 1.0}, True),
        (Status.WRONG_OUTPUT, {}, True),
        (Status.CRASHED, {"setbacks": 1}, True),
        (Status.CRASHED, {"setbacks": 1, "created": 1.0}, False),
        (Status.CHOSEN, {"rank": Rank.SEEDED}, False),
        (Status.CHOSEN, {"rank": Rank.SEEDED, "rejected": 3.0}, True),
    ],
)
def test_a_hosts_own_finding_prevails_unless_it_is_weaker(status, changes, prevails):
    theirs = Record({"model": "m", "expected outputs": None}, "m", 2.0, (CHOSEN,), Rank.REAL)
    mine = theirs._replace(**{"created": 3.0, "trials": (replace(CHOSEN, status=status),), **changes})
    assert with_published([mine], [theirs]) == [mine if prevails else theirs]


def test_a_models_path_is_not_published(fleet, record, model):
    assert record.path == str(model) and publish(fleet, record).exit_code == 0
    fleet.pulled()
    [carried_record] = published.read(carried(fleet).read_bytes(), record.key)
    assert carried_record.path is None
