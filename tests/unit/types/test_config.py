import pickle

import pytest

from policy_engine.types.config import Config, TransformVersion
from policy_engine.types.declarations import Settings

FUSE, FOLD = TransformVersion("fuse", "1"), TransformVersion("fold", "1")
CONFIG = Config("cpu", Settings(session={"a": 1, "b": 2}), (FUSE, FOLD))


def test_the_order_of_settings_does_not_make_another_config():
    assert CONFIG._replace(settings=Settings(session={"b": 2, "a": 1})) in {CONFIG}


@pytest.mark.parametrize(
    "change",
    [
        {"candidate": "cuda"},
        {"settings": Settings(session={"a": 1, "b": 3})},
        {"settings": Settings(options={"a": 1, "b": 2})},
        {"transforms": (FOLD, FUSE)},
        {"transforms": (FUSE._replace(version="2"), FOLD)},
    ],
)
def test_any_other_way_to_run_is_another_config(change):
    assert CONFIG._replace(**change) not in {CONFIG}


def test_a_config_is_the_same_after_pickling():
    assert pickle.loads(pickle.dumps(CONFIG)) in {CONFIG}


def test_the_names_of_transforms_keep_their_order():
    assert CONFIG.transform_names == ["fuse", "fold"]
