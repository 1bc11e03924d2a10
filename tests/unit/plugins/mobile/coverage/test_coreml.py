from tests.support.coverage import chain, estimate


def test_mlprogram_takes_more_operators(path):
    model = chain(path, ["Relu", "Erf"])
    assert estimate(model, "coreml") == (1, 2, 1, ["operator"])
    assert estimate(model, "coreml", options={"ModelFormat": "MLProgram"}) == (2, 2, 1, [])
