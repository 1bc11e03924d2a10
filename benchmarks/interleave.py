"""Times contenders in turn, in short blocks, with the idle ones stopped."""

import json
import os
import random
import signal
import subprocess
import sys
from statistics import fmean, median

BLOCK = 0.03


class Contender:
    """One process for each worker. The first contender's outputs become the reference."""

    def __init__(self, model, spec, reference, env, workers=1, cpus=None):
        command = [sys.executable, "-m", "benchmarks.contender", model, json.dumps(spec), str(reference)]
        pin = (lambda: os.sched_setaffinity(0, cpus)) if cpus else None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.processes = []
        for _ in range(workers):
            process = subprocess.Popen(command, env=env, preexec_fn=pin, text=True, bufsize=1, **pipes)
            self.processes.append(process)
            hello = json.loads(process.stdout.readline() or '{"accurate": false, "label": "failed"}')
            if cpus and process.poll() is None:
                # ORT's default pins its threads outside the mask, which a container's cpuset would forbid.
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    os.sched_setaffinity(int(thread), cpus)
            process.send_signal(signal.SIGSTOP)
        self.accurate, self.label = hello["accurate"], hello["label"]

    def block(self):
        # Longer for several workers, so that they overlap for most of it.
        seconds = BLOCK if len(self.processes) == 1 else 2 * BLOCK
        for process in self.processes:
            process.stdin.write(f"{seconds}\n")
            process.send_signal(signal.SIGCONT)
        paces = [float(process.stdout.readline()) for process in self.processes]
        for process in self.processes:
            process.send_signal(signal.SIGSTOP)
        return fmean(paces)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()


def interleave(contenders, rounds):
    """The block means of each, in an order that is shuffled every round."""
    order, shuffle = list(contenders), random.Random(0).shuffle
    times = {name: [] for name in order}
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            times[name].append(contenders[name].block())
    return times


def paired(ours, theirs):
    return median(one / other for one, other in zip(ours, theirs, strict=True))
