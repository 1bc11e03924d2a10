# yaml-language-server: $schema=policy.schema.json
#
# What ONNX Runtime may try on which device. A host without labels gets what builtin:default gives it.
# `ort-policy facts` lists what a rule can match. You set labels yourself: ORT_POLICY_LABELS=cpu=shared
version: 1

# Ways to run. Each provider's short name, such as cpu or cuda, is a candidate already.
candidates:
  quiet:
    description: The CPU, with threads that sleep between runs.
    provider: cpu
    config: {session.intra_op.allow_spinning: false}

# The first rule that matches wins. Its candidates are checked for right answers, and then timed.
rules:
  - id: shared-cpu
    description: Other services need this CPU too, so use as little of it as possible.
    match: {label.cpu: shared}
    prefer: [quiet, cpu, auto]
    measure: {objective: cpu_time}

  # This rule has no `match`, so it takes every other device. Add your own rules above it.
  - id: default
    description: The fastest way wins, and the CPU keeps a tie.
    prefer: [cpu, auto]  # auto is every other installed provider
    # require: {max_p95: 40ms}

# Every deny that matches applies, whichever rule won.
deny:
  - id: accelerators-off
    match: {label.accelerators: "off"}
    providers: all  # all but the CPU
    reason: this host has the label accelerators=off
