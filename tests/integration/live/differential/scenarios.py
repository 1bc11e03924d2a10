"""Makes a scenario from a seed. A step names a method of `app.Application`, and holds its arguments."""

from random import Random
from typing import NamedTuple


class Setup(NamedTuple):
    """What a cached decision depends on."""

    policy: str
    model: str
    options: str | None


# Each of these has a decision in a prepared cache.
PREPARED = (
    Setup("measured", "one file", None),
    Setup("measured", "one file", "one thread"),
    Setup("measured", "external weights", None),
    Setup("measured, no arena", "random", None),
    Setup("measured, no arena", "one file", None),
)
POLICIES = ("measured", "measured, no arena", "no arena", "one thread")
MODELS = ("one file", "external weights", "random")
OPTIONS = (
    *("untouched", "one thread", "two threads", "no arena", "not optimized"),
    *("no spinning", "own entry", "initializer"),
)
ODD_FEEDS = (
    *("zeros", "not finite", "empty batch", "large batch", "strided", "read-only", "lists", "OrtValues"),
    *("wrong dtype", "wrong rank", "wrong width", "index out of range", "missing input", "unknown input"),
)
RUN_OPTIONS = ("terminate", "shrink arena", "shrink arena", "tagged")
EXITS = ("return", "sys.exit", "exception", "os._exit", "join threads", "thread goes on")
# The session's methods that need no step of their own, with their arguments.
CALLS = {
    "disable_fallback": [],
    "enable_fallback": [],
    "end_profiling": [],
    "get_input_epdevices": [],
    "get_input_memory_infos": [],
    "get_inputs": [],
    "get_modelmeta": [],
    "get_output_memory_infos": [],
    "get_outputs": [],
    "get_overridable_initializers": [],
    "get_profiling_start_time_ns": [],
    "get_provider_graph_assignment_info": [],
    "get_provider_options": [],
    "get_providers": [],
    "get_session_options": [],
    "get_tuning_results": [],
    "release_captured_graph": [],
    "set_ep_dynamic_options": [{"ep.dynamic.workload_type": "Default"}],
    "set_tuning_results": [[]],
}


class Scenario(NamedTuple):
    setup: Setup
    cache: str  # "warm", "cold" or "arrives"
    has_peer: bool  # whether a second process serves the same model meanwhile
    steps: list[dict]


def step(do, **arguments):
    return {"do": do, **arguments}


def opening(setup):
    """The least that opens a session with this setup."""
    options = [step("make_options", name="main", kind=setup.options)] if setup.options else []
    return [*options, step("open", on="main", options="main")]


def scenario(seed):
    random = Random(seed)
    if random.random() < 0.7:
        setup, cache = random.choice(PREPARED), random.choice(["warm", "warm", "cold", *["arrives"] * 4])
    else:
        setup = Setup(random.choice(POLICIES), random.choice(MODELS), random.choice([None, *OPTIONS]))
        cache = "cold"
    return Scenario(setup, cache, random.random() < 0.15, Writer(random, setup).steps(cache))


class Writer:
    """Each behaviour returns a few steps."""

    def __init__(self, random, setup):
        self.random, self.setup = random, setup
        self.open_sessions = ["main"]

    def steps(self, cache):
        random = self.random
        steps = [step("set_seed", seed=self.seed())]
        if random.random() < 0.7:
            steps.append(step("count_child_signals"))
        if self.setup.options:
            steps.append(step("make_options", name="main", kind=self.setup.options))
        steps.append(step("make_options", name="early", kind=random.choice(OPTIONS)))
        steps += self.open("main", "main")
        if random.random() < 0.3:
            steps += self.binding()  # it is kept across a switch
        steps += self.behaviours(random.randint(0, 2))
        warm_up = random.choice(["usual", "usual", "zeros"])
        count = 20 if cache == "cold" else 3  # 16 samples start the tuning
        steps.append(step("serve", on="main", seed=self.seed(), count=count, pause=0, form=warm_up))
        if cache == "arrives":
            steps.append(step("receive_decision"))
        # A session looks at the cache 0.15 s after its first run, so a short spell ends during a switch.
        is_short = random.random() < 0.2
        count = random.randint(6, 12) if is_short else {"warm": 10, "cold": 25, "arrives": 50}[cache]
        spell = {"count": count, "pause": 0.02, "form": warm_up, "awaits_switch": cache == "arrives"}
        steps.append(step("serve", on="main", seed=self.seed(), **spell))
        if not is_short or random.random() < 0.4:
            steps += self.behaviours(random.randint(5, 12))
            steps += [step("run", on=name, seed=self.seed()) for name in self.open_sessions]
        return self.within_limits([*steps, step("look_around"), self.exit()])

    def within_limits(self, steps, is_lost=False):
        """Once the model's content is lost, there is no way back from a choice that fails."""
        losses = {"overwrite model"}
        if self.setup.model == "external weights":
            losses |= {"replace model", "delete model", "replace weights"}
        for each in steps:
            is_lost |= each.get("how") in losses
            if is_lost and "no arena" in self.setup.policy and each.get("run_options") == "shrink arena":
                each["run_options"] = "tagged"
            self.within_limits(each.get("steps", []), is_lost)
        return steps

    def behaviours(self, count):
        weights = {
            self.odd_run: 5,
            self.run_with_options: 3,
            self.other_run: 2,
            self.run_async: 2,
            self.binding: 4,
            self.calls: 3,
            self.threads: 2,
            self.fork: 3,
            self.change_files: 2,
            self.change_process: 2,
            self.change_options: 1,
            self.second_session: 1,
            self.reopen: 1,
        }
        chosen = self.random.choices(list(weights), list(weights.values()), k=count)
        return [step for behaviour in chosen for step in behaviour()]

    def seed(self):
        return self.random.randrange(10_000)

    def session(self):
        return self.random.choice(self.open_sessions)

    def open(self, name, options):
        sources = ["relative", "relative", "absolute", "pathlib"]
        if self.setup.model != "external weights":
            sources.append("bytes")
        cls = self.random.choice(["ort", "ort", "ort", "mixin first", "mixin last", "counting"])
        source, names_providers = self.random.choice(sources), self.random.random() < 0.5
        return [
            step("open", on=name, source=source, options=options, cls=cls, names_providers=names_providers)
        ]

    def odd_run(self):
        outputs = self.random.choice([None, None, None, [], ["y"], ["picked", "y"], ["unknown"]])
        form = self.random.choice(ODD_FEEDS)
        return [step("run", on=self.session(), seed=self.seed(), form=form, outputs=outputs)]

    def run_with_options(self):
        return [step("run", on=self.session(), seed=self.seed(), run_options=self.random.choice(RUN_OPTIONS))]

    def other_run(self):
        methods = ["run_with_ort_values", "run_with_ortvaluevector", "create_ortvalue_from_shape_and_type"]
        return [step(self.random.choice(methods), on=self.session(), seed=self.seed())]

    def run_async(self):
        form = self.random.choice(["usual", "usual", "usual", "index out of range", "missing input"])
        count = self.random.randint(1, 6)
        return [step("run_async", on=self.session(), seed=self.seed(), count=count, form=form)]

    def binding(self):
        random, on, steps = self.random, self.session(), []
        if random.random() < 0.3:
            steps.append(step("io_binding", on=on, by_constructor=random.random() < 0.3))
        for _ in range(random.randint(0 if steps else 1, 3)):
            arguments = {
                "inputs": random.choice(["arrays", "pointers", "OrtValues", "as bound"]),
                "outputs": random.choice(["allocated", "pointers", "as bound"]),
                "run_options": random.choice([None, None, None, "shrink arena"]),
            }
            steps.append(step("run_with_iobinding", on=on, seed=self.seed(), **arguments))
        return steps

    def calls(self):
        on = self.session()
        steps = [step("call", on=on, method=name, arguments=arguments) for name, arguments in CALLS.items()]
        steps += [step("read_attribute", on=on, name=name) for name in ("extra", "no_such_name")]
        return self.random.sample([*steps, step("read_config_entry", on=on)], 4)

    def threads(self):
        threads = self.random.randint(2, 4)
        return [
            step(
                "serve_in_threads", on=self.session(), seed=self.seed(), threads=threads, count=5, pause=0.01
            )
        ]

    def fork(self):
        random, on = self.random, self.session()
        count = random.choice([1, 1, 1, 20])
        steps = [step("serve", on=on, seed=self.seed(), count=count, pause=0.01)]
        steps += random.choice([self.odd_run, self.other_run, self.run_with_options])()
        steps.append(step("look_around"))
        how = random.choice(["os.fork", "multiprocessing"])
        return [step("fork", how=how, steps=steps, status=random.choice([0, 0, 3]))]

    def change_files(self):
        ways = ["replace model", "overwrite model", "delete model", "flip link"]
        if self.setup.model == "external weights":
            ways += ["replace weights"] * 3
        change = step("change_files", how=self.random.choice(ways))
        return [change, *(self.fork() if self.random.random() < 0.5 else [])]

    def change_process(self):
        random = self.random
        choices = [
            step("chdir", to=random.choice(["v2", "v3", "."])),
            step("block_signal", name=random.choice(["SIGUSR1", "SIGHUP"])),
            step("print", text=f"line {self.seed()}", flush=random.random() < 0.5),
            step("sleep", seconds=random.choice([0.01, 0.05, 0.15])),
            step("look_around"),
        ]
        return random.sample(choices, 2)

    def change_options(self):
        """A change after the opening reaches only the sessions that are opened later."""
        name = "main" if self.setup.options else "early"
        return [step("change_options", name=name, kind=self.random.choice(OPTIONS))]

    def second_session(self):
        if "second" in self.open_sessions:
            self.open_sessions.remove("second")
            return [step("close", on="second")]
        self.open_sessions.append("second")
        late = step("make_options", name="late", kind=self.random.choice(OPTIONS))
        return [late, *self.open("second", self.random.choice(["main", "early", "late", None]))]

    def reopen(self):
        if self.random.random() < 0.5:
            return [step("set_providers", on=self.session())]
        return [step("close", on="main"), *self.open("main", "main")]

    def exit(self):
        how = self.random.choice(EXITS)
        steps = [*self.odd_run(), *self.run_async()] if how == "thread goes on" else []
        return step("exit", how=how, status=self.random.choice([0, 0, 5]), steps=steps)
