"""An application that knows only ONNX Runtime. It follows a list of steps, and writes down all that it sees.

Usage: app.py STEPS.json PACE. Pauses are multiplied by PACE, since nothing that it sees may depend on them.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import select
import shutil
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

CPU = ["CPUExecutionProvider"]
SPINNING = "session.intra_op.allow_spinning"
STEADY_OUTPUTS = ["y", "picked"]  # concurrent runs get their random draws in any order
EXPECTED_VARIABLES = ("ORT_POLICY", "PYTHONPATH", "ORT_DISABLE_TELEMETRY")
PATIENCE = 10  # seconds to wait for a callback or a child


class Extras:
    def __getattr__(self, name):
        if name == "extra":
            return "from the mixin"
        raise AttributeError(name)


class MixinFirst(Extras, ort.InferenceSession):
    pass


class MixinLast(ort.InferenceSession, Extras):
    pass


class Counting(ort.InferenceSession):
    """Its `extra` counts the calls of `run`, so a run that the engine made through it would show."""

    def __init__(self, *arguments, **keywords):
        self.extra = 0
        super().__init__(*arguments, **keywords)

    def run(self, *arguments, **keywords):
        with COUNTING:
            self.extra += 1
        return super().run(*arguments, **keywords)


COUNTING = threading.Lock()
CLASSES = {
    "ort": ort.InferenceSession,
    "mixin first": MixinFirst,
    "mixin last": MixinLast,
    "counting": Counting,
}
# What is read from ORT's objects. Each kind is known by its first attribute.
ATTRIBUTES = (
    ("shape", "name", "type"),
    ("producer_name", "graph_name", "domain", "version", "custom_metadata_map"),
    ("mem_type", "name", "device_id"),
    ("intra_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern", "graph_optimization_level"),
)


def as_data(value):
    """What JSON should hold for a value of NumPy's or ORT's."""
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, ort.OrtValue):
        return {"OrtValue": value.numpy()}
    for names in ATTRIBUTES:
        if hasattr(value, names[0]):
            return {name: getattr(value, name, "absent") for name in names}
    return repr(value)


def outcome(function, *arguments, **keywords):
    """A snapshot of the result, or of the exception."""
    try:
        return json.loads(json.dumps(function(*arguments, **keywords), default=as_data))
    except Exception as error:
        return {"raised": f"{type(error).__module__}.{type(error).__name__}", "message": str(error)}


def has_decision(session):
    """Only for the counts and the pauses: plain ORT never has one."""
    return getattr(session, "decision", None) is not None


def make_feed(seed, form="usual", rows=2):
    random = np.random.default_rng(seed)
    x, index = random.standard_normal((rows, 3), np.float32), random.integers(0, 4, 2)
    match form:
        case "zeros":
            x = np.zeros_like(x)
        case "not finite":
            x[0] = np.nan, np.inf, -np.inf
        case "empty batch":
            x = x[:0]
        case "large batch":
            x = np.tile(x, (40, 1))
        case "strided":
            x = np.repeat(x, 2, axis=1)[:, ::2]
        case "read-only":
            x.flags.writeable = False
        case "lists":
            x, index = x.tolist(), index.tolist()
        case "OrtValues":
            x, index = ort.OrtValue.ortvalue_from_numpy(x), ort.OrtValue.ortvalue_from_numpy(index)
        case "wrong dtype":
            x = x.astype(np.float64)
        case "wrong rank":
            x = x[0]
        case "wrong width":
            x = np.tile(x, 2)
        case "index out of range":
            index[0] = 99
        case "missing input":
            return {"x": x}
        case "unknown input":
            return {"x": x, "index": index, "other": x}
    return {"x": x, "index": index}


def make_ort_values(seed):
    return make_feed(seed, "OrtValues")


def make_run_options(kind):
    if kind is None:
        return None
    options = ort.RunOptions()
    if kind == "terminate":
        options.terminate = True
    elif kind == "shrink arena":
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    else:
        options.logid = kind
    return options


class Binding:
    """An IOBinding, with the arrays that it points to and the outputs that it has handed out."""

    def __init__(self, binding):
        self.binding = binding
        self.feeds, self.earlier_outputs = [], []
        self.y = np.zeros((2, 3), np.float32)


class Application:
    """Each public method is a step."""

    def __init__(self, home, pace):
        self._home, self._pace = home, pace
        self._sessions, self._options, self._bindings = {}, {}, {}
        self._opened_as_asked = set()
        self._initializers = []  # ORT does not keep them alive
        self._child_signals = None

    # Opening and closing

    def make_options(self, name, kind):
        self._options[name] = ort.SessionOptions()
        self.change_options(name, kind)

    def change_options(self, name, kind):
        options = self._options[name]
        match kind:
            case "one thread":
                options.intra_op_num_threads = 1
            case "two threads":
                options.intra_op_num_threads = 2
            case "no arena":
                options.enable_cpu_mem_arena = False
            case "not optimized":
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            case "no spinning":
                options.add_session_config_entry(SPINNING, "0")
            case "own entry":
                options.add_session_config_entry("application.tenant", "7")
            case "initializer":
                gain = np.float32([7, 8, 9])
                self._initializers.append((gain, value := ort.OrtValue.ortvalue_from_numpy(gain)))
                options.add_initializer("gain", value)

    def open(self, on, source="relative", options=None, cls="ort", names_providers=False):
        self._opened_as_asked.discard(on)
        path = self._home / "current/m.onnx"
        if source == "bytes":
            model = path.read_bytes()
        else:
            model = {"relative": os.path.relpath(path), "absolute": str(path), "pathlib": path}[source]
        keywords = {"providers": CPU} if names_providers else {}
        session = self._sessions[on] = CLASSES[cls](model, self._options.get(options), **keywords)
        if not has_decision(session):
            self._opened_as_asked.add(on)
        return isinstance(session, CLASSES[cls]), isinstance(session, ort.InferenceSession)

    def close(self, on):
        self._bindings.pop(on, None)
        reference = weakref.ref(self._sessions.pop(on))
        gc.collect()
        return {"is freed": reference() is None}

    def set_providers(self, on):
        self._bindings.pop(on, None)  # they point into the session that ORT now frees
        try:
            return self._sessions[on].set_providers(CPU)
        except Exception:
            del self._sessions[on]  # ORT leaves it half closed
            raise

    def set_seed(self, seed):
        ort.set_seed(seed)

    # Running

    def run(self, on, seed, form="usual", outputs=None, run_options=None):
        return self._sessions[on].run(outputs, make_feed(seed, form), make_run_options(run_options))

    def serve(self, on, seed, count, pause, form="usual", outputs=None, awaits_switch=False):
        """Requests that refill one array, and whose answers are read only at the end."""
        feed, answers = make_feed(seed), []
        for number in range(count):
            feed["x"][:] = make_feed(seed + number, form)["x"]
            answers.append(self._sessions[on].run(outputs, feed))
            if not (awaits_switch and has_decision(self._sessions[on])):
                self.sleep(pause)
        return answers

    def serve_in_threads(self, on, seed, threads, count, pause):
        answers = [None] * threads

        def work(number):
            answers[number] = outcome(self.serve, on, seed + number, count, pause, outputs=STEADY_OUTPUTS)

        workers = [threading.Thread(target=work, args=[number]) for number in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return answers

    def serve_until_input_ends(self, on):
        print("ready", flush=True)
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            self.run(on, 0)

    def run_async(self, on, seed, count, form="usual"):
        """The calls share one dict. Its arrays stay alive and unchanged, as ORT requires."""
        if self._sessions[on].get_session_options().intra_op_num_threads == 1:
            return None  # plain ORT refuses it then, and the engine's sessions answer
        feeds = [make_feed(seed + number, form) for number in range(count)]
        reused, answers, done = {}, [None] * count, threading.Semaphore(0)

        def callback(outputs, number, error):
            answers[number] = outcome(lambda: {"outputs": outputs, "error": error})
            done.release()

        for number, feed in enumerate(feeds):
            reused.update(feed)
            self._sessions[on].run_async(STEADY_OUTPUTS, reused, callback, number)
        for _ in feeds:
            if not done.acquire(timeout=PATIENCE):
                break
        time.sleep(0.02)  # ORT hangs if a session is freed before its thread has left the callback
        return answers

    def run_with_ort_values(self, on, seed):
        return self._sessions[on].run_with_ort_values(None, make_ort_values(seed))

    def run_with_ortvaluevector(self, on, seed):
        feed, inputs, outputs = make_ort_values(seed), native.OrtValueVector(), native.OrtValueVector()
        for value in feed.values():
            inputs.push_back(value._get_c_value())
        devices = [native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)] * 2
        self._sessions[on].run_with_ortvaluevector(
            ort.RunOptions(), list(feed), inputs, STEADY_OUTPUTS, outputs, devices
        )
        return [ort.OrtValue(outputs[number]).numpy().copy() for number in range(len(outputs))]

    def io_binding(self, on, by_constructor=False):
        session = self._sessions[on]
        self._bindings[on] = Binding(ort.IOBinding(session) if by_constructor else session.io_binding())

    def run_with_iobinding(self, on, seed, inputs, outputs, run_options=None):
        """What is "as bound" stays from the binding's last run, if it had one."""
        if on not in self._bindings:
            self.io_binding(on)
        kept = self._bindings[on]
        binding, feed = kept.binding, make_feed(seed)
        if inputs != "as bound" or not kept.feeds:
            kept.feeds.append(feed)
            for name, array in feed.items():
                if inputs == "pointers":
                    binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
                elif inputs == "OrtValues":
                    binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
                else:
                    binding.bind_cpu_input(name, array)
        if outputs != "as bound" or not kept.earlier_outputs:
            if outputs == "pointers":
                binding.bind_output("y", "cpu", 0, np.float32, kept.y.shape, kept.y.ctypes.data)
            else:
                binding.bind_output("y")
            binding.bind_output("picked")
        self._sessions[on].run_with_iobinding(binding, make_run_options(run_options))
        kept.earlier_outputs.append(binding.get_outputs())
        return {"copies": binding.copy_outputs_to_cpu(), "buffer": kept.y, "all": kept.earlier_outputs}

    def call(self, on, method, arguments=()):
        return getattr(self._sessions[on], method)(*arguments)

    def create_ortvalue_from_shape_and_type(self, on, seed):
        feed = make_feed(seed)
        value = self._sessions[on].create_ortvalue_from_shape_and_type([2, 3], np.float32, "cpu")
        value.update_inplace(feed["x"])
        return self._sessions[on].run(None, feed | {"x": value})

    def read_attribute(self, on, name):
        return getattr(self._sessions[on], name, "absent")

    def read_config_entry(self, on):
        return self._sessions[on].get_session_options().get_session_config_entry(SPINNING)

    # Files

    def change_files(self, how):
        current, staged = self._home / "current", self._home / "staged"
        match how:
            case "replace model" | "replace weights":
                name = "m.onnx" if how == "replace model" else "m.data"
                shutil.copy(self._home / "v3" / name, staged)
                staged.replace(current / name)
            case "overwrite model":
                shutil.copy(self._home / "v3/m.onnx", current / "m.onnx")
            case "delete model":
                (current / "m.onnx").unlink()
            case "flip link":
                staged.symlink_to("v2" if os.readlink(current) == "v1" else "v1")
                staged.replace(current)

    def chdir(self, to):
        os.chdir(self._home / to)

    def receive_decision(self):
        """Moves a prepared cache in. The decisions come last, as when another process tunes."""
        prepared = self._home / "prepared"
        files = [path for path in prepared.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: "decisions" in path.parts):
            target = self._home / "cache" / path.relative_to(prepared)
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.replace(target)

    # The process

    def fork(self, how, steps, status):
        """The child never frees a session: ORT would wait for threads that only the parent has."""
        signals_before, report = self._child_signals, self._home / "child.json"

        def child():
            try:
                signal.alarm(PATIENCE)
                report.write_text(json.dumps([self._take(step) for step in steps]))
            finally:
                os._exit(status)

        report.write_text("null")
        if how == "multiprocessing":
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            ending = {"status": process.exitcode}
        else:
            if (pid := os.fork()) == 0:
                child()
            reaped, code = os.wait()
            ending = {"wait returned the child": reaped == pid, "status": os.waitstatus_to_exitcode(code)}
        end = time.monotonic() + PATIENCE
        while signals_before is not None and self._child_signals == signals_before and time.monotonic() < end:
            time.sleep(0.001)  # the signal may reach another thread, and so come after the wait
        return ending | {"child saw": json.loads(report.read_text())}

    def wait_without_children(self):
        with contextlib.suppress(ChildProcessError):
            return {"has a child": os.waitpid(-1, os.WNOHANG)[0] >= 0}  # os.wait() would block
        return os.wait()

    def count_child_signals(self):
        def count(*_):
            self._child_signals += 1

        self._child_signals = 0
        signal.signal(signal.SIGCHLD, count)

    def block_signal(self, name):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[name]])

    def look_around(self):
        handlers = {int(number): signal.getsignal(number) for number in signal.valid_signals()}
        return {
            "threads": sorted(thread.name for thread in threading.enumerate()),
            "child signals": self._child_signals,
            "children": outcome(self.wait_without_children),
            "cwd": os.getcwd(),
            "environment": {
                name: value for name, value in os.environ.items() if not name.startswith(EXPECTED_VARIABLES)
            },
            "handlers": {number: getattr(value, "__name__", value) for number, value in handlers.items()},
            "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "priority": os.getpriority(os.PRIO_PROCESS, 0),
            "affinity": sorted(os.sched_getaffinity(0)),
        }

    def sleep(self, seconds):
        time.sleep(seconds * self._pace)

    def print(self, text, flush):
        print(text, flush=flush)

    def exit(self, how, status, steps=()):
        """`steps` are for a thread that outlives the main one."""
        self._write("exit-began", time.monotonic())
        match how:
            case "sys.exit":
                sys.exit(status)
            case "os._exit":
                os._exit(status)
            case "exception":
                raise RuntimeError("the application failed")
            case "join threads":
                for thread in threading.enumerate():
                    if thread is not threading.current_thread():
                        thread.join()
            case "thread goes on":
                threading.Thread(target=self._follow_after_main, args=[steps]).start()

    def _follow_after_main(self, steps):
        threading.main_thread().join()
        self._write("seen", [self._take(step) for step in steps])

    def _follow(self, steps):
        for step in steps:
            if step["do"] == "exit":
                self.exit(step["how"], step["status"], step["steps"])
            else:
                self._write("seen", self._take(step))

    def _take(self, step):
        arguments = dict(step)
        seen = outcome(getattr(self, arguments.pop("do")), **arguments)
        for name, session in self._sessions.items():
            if has_decision(session):
                self._write("engine", "switched" if name in self._opened_as_asked else "opened on its choice")
        return seen

    def _write(self, name, value):
        with open(Path(sys.argv[1]).with_suffix(f".{name}"), "a") as file:
            file.write(json.dumps(value) + "\n")


if __name__ == "__main__":
    application = Application(Path.cwd(), float(sys.argv[2]))
    application._follow(json.loads(Path(sys.argv[1]).read_text()))
