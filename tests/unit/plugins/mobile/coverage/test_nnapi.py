from tests.support import models
from tests.support.coverage import STATIC, chain, estimate


def test_an_operator_that_it_lacks_splits_the_graph(path):
    assert estimate(chain(path, ["Relu", "Erf", "Tanh", "Erf", "Relu"])) == (3, 5, 3, ["operator"])


def test_a_later_level_takes_more_operators(path):
    model = chain(path, ["Relu", "Softmax", "Sqrt", "Elu"], shape=(1, 8))
    assert [estimate(model, facts={"android.api_level": at})[0] for at in range(26, 32)] == [0, 1, 2, 3, 4, 4]


def test_the_planar_layout_needs_a_later_level(path):
    model, old = models.conv(path, shape=STATIC), {"android.api_level": 28}
    assert estimate(model, facts=old) == (2, 2, 1, [])
    assert estimate(model, facts=old, flags=("USE_NCHW",)) == (1, 2, 1, ["api-level"])


def test_without_the_cpu_the_drivers_level_counts(path):
    model, driver = chain(path, ["Relu", "Sqrt"]), {"android.api_level": 31, "nnapi.hal_version": "1.1"}
    assert [estimate(model, facts=driver, flags=flags)[0] for flags in ((), ("CPU_DISABLED",))] == [2, 1]


def test_a_rank_of_five_is_refused(path):
    assert estimate(chain(path, ["Sigmoid"], shape=(1,) * 5)) == (0, 1, 0, ["rank"])


def test_int64_data_is_refused(path):
    assert estimate(chain(path, ["Abs"], kind=models.INT64)) == (0, 1, 0, ["data-type"])


def test_nothing_after_a_stop_operator_is_taken(path):
    stop = {"ep.nnapi.partitioning_stop_ops": "Tanh"}
    assert estimate(chain(path, ["Relu", "Tanh", "Relu"]), config=stop) == (1, 3, 1, ["stop-operator"])


def test_no_accelerator_is_the_first_blocker(path):
    assert estimate(chain(path, ["Relu"]), facts={"nnapi.accelerated": False})[3] == ["no-accelerator"]
