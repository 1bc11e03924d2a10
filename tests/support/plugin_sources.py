"""The source text of small plugins."""

HEADER = "import sys, threading\nfrom policy_engine.plugin import *\n"
HANG = "threading.Event().wait()"


def hook(name, body, arguments=""):
    return f"{HEADER}@hookimpl\ndef ort_policy_{name}({arguments}):\n    {body}\n"


def probe(reading, fact="Fact('acme.size', 'int')"):
    return hook("probes", f"return [Probe(name='acme', facts=[{fact}], read=lambda host: {reading})]")
