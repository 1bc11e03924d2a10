from tests.support import models
from tests.support.coverage import estimate


def test_an_open_batch_is_taken(path):
    assert estimate(models.conv(path), "xnnpack") == (2, 2, 1, [])


def test_an_open_image_is_refused(path):
    assert "dynamic-shape" in estimate(models.conv(path, shape=(1, 3, "h", "w")), "xnnpack")[3]
