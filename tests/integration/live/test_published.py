"""A live session takes the decision that its release carries."""

import numpy as np
import pytest

from policy_engine import Engine, InferenceSession
from tests.integration.fleet.conftest import Fleet, policy
from tests.integration.live.conftest import FEED, RIGHT, is_rewritten, serve_until
from tests.support.commands import record_of, write_files

pytestmark = pytest.mark.external


@pytest.mark.parametrize("rows", [1, 2], ids=["the measured shape", "a shape near it"])
def test_it_makes_the_winners_model_and_measures_nothing(model, tmp_path, monkeypatch, rows):
    monkeypatch.chdir(tmp_path)
    fleet = Fleet(tmp_path)
    write_files(tmp_path, {"p.yaml": policy("a")})
    first = Engine("p.yaml", cache_dir="first", workers=1024).decide(model, inputs=FEED)
    fleet.publish("a", "--decisions", "first")
    fleet.pulled()
    session = InferenceSession(model, engine=Engine("host", workers=1024))
    serve_until(session, lambda: is_rewritten(session), {"x": np.tile(FEED["x"], (rows, 1))}, RIGHT * rows)
    assert record_of(session.decision).created == record_of(first).created
    assert session._ort_policy.state in ("validating", "stable")
