"""The Java runtime holds outputs to the same bound as the Python library."""

import json
import math

import numpy as np
import pytest

from policy_engine.tuning.figures import cosine, items_of
from policy_engine.tuning.tolerance import allowed_errors
from policy_engine.types.plan import Accuracy
from policy_engine_plugins.mobile.java.rules import to_text
from tests.integration.android import jvm

pytestmark = pytest.mark.external

SHAPES = [(), (1,), (7,), (1, 12), (6, 5), (2, 9, 4), (3, 1, 4, 2)]
BOUNDS = [Accuracy(), Accuracy(atol=0, rtol=0.01), Accuracy(atol=0.05, rtol=0)]
# Each makes a kind of output from normal values, and from uniform ones in [0, 1).
KINDS = {
    "logits": lambda normal, _: 4 * normal,
    "tiny": lambda normal, _: 1e-6 * normal,
    "zeros": lambda normal, _: 0 * normal,
    "sparse": lambda normal, uniform: np.where(uniform < 0.6, 0, normal),
    "masked": lambda normal, uniform: np.where(uniform < 0.7, -1e4, normal),
    "infinite": lambda normal, uniform: np.select([uniform < 0.2, uniform < 0.3], [-np.inf, np.nan], normal),
    "wide": lambda normal, _: np.exp(5 * normal),
    "columns": lambda normal, _: normal * 4.0 ** np.arange(normal.shape[-1] if normal.ndim else 1).squeeze(),
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    app = jvm.App(folder, "builtin:android")

    def term(bound, wanted, got):
        values = [("values", *map(json.dumps, np.ravel(side).tolist())) for side in (wanted, got)]
        limit = (
            ("cosine", bound.min_cosine, bound.atol)
            if bound.is_budget
            else ("within", bound.atol, bound.rtol)
        )
        return "case", limit, ("shape", *np.shape(wanted)), *values

    def judge(cases):
        (folder / "cases").write_text(to_text(term(*case) for case in cases))
        return app.run("Verdicts", folder / "cases")

    return judge


def test_a_mask_does_not_loosen_the_bound_of_the_logits_beside_it(verdicts):
    assert verdicts([(Accuracy(), [5, 1, -2, -1e4], [-3, 8, 3, -1e4])]) == ["wrong_output"]


def test_an_empty_output_passes(verdicts):
    assert verdicts([(Accuracy(), np.zeros((0, 3)), np.zeros((0, 3)))]) == ["passed"]


def test_a_number_in_place_of_an_infinity_fails(verdicts):
    assert verdicts([(Accuracy(), [1, -math.inf], [1, -1e30])]) == ["wrong_output"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_element_has_the_bound_that_python_gives_it(verdicts, kind):
    random = np.random.default_rng(list(KINDS).index(kind))
    cases, expected = [], []
    for shape in SHAPES:
        for bound in BOUNDS:
            wanted = np.asarray(KINDS[kind](random.normal(size=shape), random.random(shape)))
            finite = np.isfinite(wanted)
            allowed = np.asarray(allowed_errors(np.where(finite, wanted, 0), bound))
            cases.append((bound, wanted, wanted + 0.99 * allowed * random.choice([-1, 1], shape)))
            expected.append("passed")
            for index in np.flatnonzero(finite):
                got = wanted.copy()
                got.flat[index] += 1.01 * allowed.flat[index] + 1e-300
                cases.append((bound, wanted, got))
                expected.append("wrong_output")
    assert verdicts(cases) == expected


def test_a_cosine_admits_only_rounding_in_a_single_score(verdicts):
    bound = Accuracy(min_cosine=0.9)
    assert verdicts([(bound, [[3], [5]], [[0.03], [0.05]]), (bound, [3], [3.0001])]) == [
        "wrong_output",
        "passed",
    ]


@pytest.mark.parametrize("kind", ["logits", "masked", "infinite", "columns"])
def test_each_item_has_the_cosine_that_python_gives_it(verdicts, kind):
    random, cases = np.random.default_rng(0), []
    for shape in [(7,), (3, 2), (6, 12), (2, 9, 4), (2, 9, 2), (3, 1, 4, 2), (2, 5, 6, 6), (2, 3, 6, 6)]:
        wanted = 50 + KINDS[kind](random.normal(size=shape), random.random(shape))
        got = wanted + random.normal(0, 0.3, shape)
        least = min(cosine(item, Accuracy()) for item in items_of(wanted, got, {"x": wanted}))
        cases += [(Accuracy(min_cosine=least + room), wanted, got) for room in (-1e-9, 1e-9)]
    assert verdicts(cases) == ["passed", "wrong_output"] * 8
