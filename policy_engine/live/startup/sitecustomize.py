"""Makes ORT's sessions live, in each Python process that has this folder on its PYTHONPATH.

Any interpreter may run it, so its syntax is old. It loads the engine only for a process's first session.
"""
# ruff: noqa: UP004, UP031

import os
import sys

_IN_WORKER = "_ORT_POLICY_TRIAL"  # as in runtime.ort, which may not be importable here
_SAID = "_ORT_POLICY_SAID"  # keeps child processes from saying the same again


class _Finder(object):
    """Finds ORT as the other finders do, and patches it once it is imported."""

    is_ort_policy = True
    is_searching = False  # another finder may ask all finders too

    def find_spec(self, name, path=None, target=None):
        if name != "onnxruntime" or self.is_searching:
            return None
        import importlib.util

        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name) if name not in sys.modules else None
        finally:
            self.is_searching = False
        if spec and spec.origin and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader(object):
    def __init__(self, loader):
        self._loader = loader

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def exec_module(self, module):
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module)


def _patch(ort):
    # The engine itself may be what imports ORT, so only a module that never does can be imported here.
    try:
        from policy_engine.live.session_args import watch_options
        from policy_engine.runtime.ort import UNPATCHED_INIT

        watch_options()
    except Exception as error:
        _give_up("%s cannot import the engine (%s)" % (sys.executable, error))
        return
    import functools

    plain_init = ort.InferenceSession.__init__
    setattr(ort.InferenceSession, UNPATCHED_INIT, plain_init)

    @functools.lru_cache(None)
    def opener():
        try:
            from policy_engine.api import Engine
            from policy_engine.live.patch import open_live

            return functools.partial(open_live, Engine())
        except Exception as error:
            return _give_up(error)

    @functools.wraps(plain_init)
    def init(self, *arguments, **keywords):
        if _IN_WORKER in os.environ or not opener():
            plain_init(self, *arguments, **keywords)
        else:
            opener()(self, arguments, keywords)

    ort.InferenceSession.__init__ = init


def _give_up(cause):
    message = "ort-policy: the program runs on plain ONNX Runtime: %s\n" % cause
    if sys.stderr and os.environ.get(_SAID) != ascii(message):
        os.environ[_SAID] = ascii(message)
        sys.stderr.write(message)


def _run_the_hidden_one():
    """Leave sys.path as the application has it, and import the sitecustomize that this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    is_hooked = any(hasattr(entry, "is_ort_policy") for entry in sys.meta_path)
    if sys.version_info[0] > 2 and not is_hooked and _IN_WORKER not in os.environ:
        sys.meta_path.insert(0, _Finder())
        if "onnxruntime" in sys.modules:  # a .pth file imported it
            _patch(sys.modules["onnxruntime"])
    _run_the_hidden_one()
