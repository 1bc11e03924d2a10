"""An IOBinding on the CPU follows its session through a switch."""

import weakref

import numpy as np
import onnxruntime
import pytest
from onnxruntime import OrtValue

from policy_engine import Engine, InferenceSession
from policy_engine.runtime.ort import lends_bound_outputs
from tests.integration.live.conftest import FEED, RIGHT, answer, is_rewritten
from tests.integration.live.steering import (
    LEAN,
    any_release_switches,  # noqa: F401
    listed,
    look,
    serving,
)
from tests.support import models

TWICE = [[4, 12, 24]]
switches_after_get_outputs = pytest.mark.skipif(lends_bound_outputs(), reason="it leaves the session alone")


@pytest.fixture
def session(live, policy_of):
    return live(engine=Engine(policy_of(["cpu"], measure=False)))


@pytest.fixture
def switch(session, policy_of):
    def switch():
        old = weakref.ref(serving(session))
        policy_of(["lean"], candidates=LEAN, measure=False)
        assert (look(session).decision.candidate, serving(session) is old()) == ("lean", False)

    return switch


def at(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


INPUTS = {
    "array": lambda binding, array: binding.bind_cpu_input("x", array),
    "address": lambda binding, array: binding.bind_input("x", *at(array)),
    "onnx-type": lambda binding, array: binding.bind_input("x", "cpu", 0, 1, *at(array)[3:]),
    "ortvalue": lambda binding, array: binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(array)),
}
OUTPUTS = {
    "address": lambda binding, array: binding.bind_output("y", *at(array)),
    "ortvalue": lambda binding, array: binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(array)),
}


def bound(session, array, how="array"):
    binding = session.io_binding()
    INPUTS[how](binding, array)
    binding.bind_output("y")
    return binding


def result(session, binding):
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0].tolist()


def test_an_unused_binding_allows_a_switch_and_holds_no_old_session(session, switch):
    bindings = session.io_binding(), onnxruntime.IOBinding(session)
    old = weakref.ref(serving(session))
    switch()
    assert (answer(look(session)), old()) == (RIGHT, None)
    assert all(isinstance(binding, onnxruntime.IOBinding) for binding in bindings)


@pytest.mark.parametrize(
    ("how_in", "how_out"),
    [("array", "address"), ("address", "address"), ("onnx-type", "ortvalue"), ("ortvalue", "ortvalue")],
)
def test_the_callers_buffers_stay_bound_across_a_switch(session, switch, how_in, how_out):
    binding, x, y = session.io_binding(), FEED["x"].copy(), np.zeros((1, 3), np.float32)
    INPUTS[how_in](binding, x)
    OUTPUTS[how_out](binding, y)
    assert result(session, binding) == y.tolist() == RIGHT
    switch()
    x *= 2
    assert result(session, binding) == y.tolist() == TWICE
    assert (session.decision.candidate, listed(session).runs) == ("lean", 2)


@switches_after_get_outputs
def test_an_output_that_ort_allocated_can_be_read_after_a_switch_and_gets_the_next_result(session, switch):
    binding = bound(session, x := FEED["x"].copy())
    session.run_with_iobinding(binding)
    [output] = binding.get_outputs()
    switch()
    assert binding.copy_outputs_to_cpu()[0].tolist() == RIGHT
    x *= 2
    assert result(session, binding) == output.numpy().tolist() == TWICE


@switches_after_get_outputs
def test_an_output_that_is_bound_again_may_change_its_shape_and_spares_the_last_result(session, switch):
    binding = bound(session, FEED["x"])
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[0].numpy()
    switch()
    binding.bind_cpu_input("x", np.tile(2 * FEED["x"], (2, 1)))
    binding.bind_output("y")
    assert (result(session, binding), first.tolist()) == (TWICE * 2, RIGHT)


def test_a_cleared_input_does_not_come_back_with_a_switch(session, switch):
    binding = bound(session, FEED["x"])
    binding.clear_binding_inputs()
    switch()
    with pytest.raises(Exception, match="Missing Input"):
        session.run_with_iobinding(binding)


def test_a_strided_input_is_read_when_it_is_bound_as_in_ort(session, switch, model):
    plain, wide = onnxruntime.InferenceSession(model), np.repeat(FEED["x"], 2, axis=1)
    bindings = bound(session, wide[:, ::2]), bound(plain, wide[:, ::2])
    wide[:] = 0
    switch()
    assert result(session, bindings[0]) == result(plain, bindings[1]) == RIGHT


def in_place(session, shift=0):
    """Run with the output so many values after the input, in one buffer."""
    binding, buffer = session.io_binding(), np.float32([[1, 2, 3, 0]])
    INPUTS["address"](binding, buffer[:, :3])
    OUTPUTS["address"](binding, buffer[:, shift : shift + 3])
    session.run_with_iobinding(binding)
    return buffer.tolist()


@pytest.mark.parametrize("shift", [0, 1], ids=["same", "overlapping"])
def test_one_buffer_as_input_and_output_is_left_alone_as_asked(live, tuned, model, shift):
    session = live()
    assert is_rewritten(session)
    assert in_place(session, shift) == in_place(onnxruntime.InferenceSession(model), shift)
    assert (session.decision, listed(session).state) == (None, "left_alone")


def test_an_output_that_is_fed_back_while_it_is_still_bound_is_one_buffer_too(live, tuned):
    session = live()
    binding = bound(session, FEED["x"])
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    assert (result(session, binding), session.decision) == ([[4, 18, 48]], None)


def test_one_buffer_is_answered_after_the_models_file_is_gone(session, model):
    model.unlink()
    assert in_place(session) == [[2, 6, 12, 0]]


@pytest.mark.slow
def test_it_is_tuned_on_bound_inputs(live):
    session, x = live(), np.tile(FEED["x"], (5, 1))
    binding = bound(session, x, "onnx-type")
    assert result(session, binding) == RIGHT * 5
    assert session.tune().trials[0].by_shape[0]["shapes"] == {"x": [5, 3]}
    assert (is_rewritten(session), result(session, binding)) == (True, RIGHT * 5)


def test_a_shape_that_the_caller_goes_on_to_change_stays_as_it_was_bound(session, switch):
    binding, rows, shape = session.io_binding(), np.tile(FEED["x"], (2, 1)), [2, 3]
    binding.bind_input("x", "cpu", 0, np.float32, shape, rows.ctypes.data)
    binding.bind_output("y")
    shape[0] = 1
    switch()
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == RIGHT * 2


def test_a_value_that_is_no_tensor_can_be_bound(tmp_path, policy_of):
    engine, made = Engine(policy_of(["cpu"], measure=False)), []
    for name, graph in (
        ("pack", "g (float[1,3] x) => (seq(float[1,3]) y) { y = SequenceConstruct(x) }"),
        ("unpack", "g (seq(float[1,3]) x) => (float[n,3] y) { y = ConcatFromSequence<axis = 0>(x) }"),
    ):
        session = InferenceSession(models.from_text(tmp_path / f"{name}.onnx", graph), engine=engine)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", made[-1] if made else OrtValue.ortvalue_from_numpy(FEED["x"]))
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        made += binding.get_outputs()
    assert made[-1].numpy().tolist() == FEED["x"].tolist()


def test_an_output_of_another_binding_stays_as_it_was_bound(session, switch, model):
    plain = onnxruntime.InferenceSession(model)
    source, binding = bound(plain, np.float32([[1, 2 / 3, 3 / 4]])), session.io_binding()
    plain.run_with_iobinding(source)
    [reference] = source.get_outputs_as_ortvaluevector()  # as `get_outputs` gives before ORT 1.30
    binding.bind_ortvalue_input("x", OrtValue(reference))
    binding.bind_output("y")
    source.bind_cpu_input("x", FEED["x"])
    source.bind_output("y")
    plain.run_with_iobinding(source)
    switch()
    assert result(session, binding) == [[4, 6, 12]]


@pytest.mark.parametrize("method", ["get_outputs", "get_outputs_as_ortvaluevector"])
def test_outputs_that_the_caller_holds_read_as_in_ort_after_a_later_run(session, model, policy_of, method):
    def held_output(session, between_runs=lambda: None):
        binding = bound(session, FEED["x"])
        session.run_with_iobinding(binding)
        held = getattr(binding, method)()
        between_runs()
        binding.bind_cpu_input("x", 2 * FEED["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return held[0].numpy().tolist()

    def offer_a_switch():
        policy_of(["lean"], candidates=LEAN, measure=False)
        look(session)

    assert held_output(session, offer_a_switch) == held_output(onnxruntime.InferenceSession(model))


def test_a_result_survives_when_another_thread_ties_the_session_during_its_run(live, tuned, monkeypatch):
    session = live()
    binding, rewritten = bound(session, FEED["x"]), serving(session)
    run = rewritten.run_with_iobinding

    def run_while_another_ties(*arguments):
        run(*arguments)
        session.io_binding().get_outputs_as_ortvaluevector()

    monkeypatch.setattr(rewritten, "run_with_iobinding", run_while_another_ties)
    session.run_with_iobinding(binding)
    assert serving(session) is not rewritten
    assert binding.get_outputs_as_ortvaluevector()[0].numpy().tolist() == RIGHT
