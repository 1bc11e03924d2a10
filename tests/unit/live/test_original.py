import os

import pytest

from policy_engine.live.original import label_of


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("/srv/bert/encoder.onnx", "encoder"),
        ("/srv/bert/model.onnx", "bert/model"),
        ("/srv/bert/Model.ort", "bert/Model"),
        ("/srv/bert/onnx/model.onnx", "bert/onnx/model"),
        ("/onnx/model.onnx", "onnx/model"),
        ("/model.onnx", "model"),
        (None, "model"),
    ],
)
def test_a_label_has_as_many_folders_as_it_takes_to_name_the_model(path, label):
    assert label_of(path and path.replace("/", os.sep)) == label
