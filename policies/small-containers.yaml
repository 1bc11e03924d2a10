# yaml-language-server: $schema=../schemas/policy.schema.json
# Containers with a small share of a large host. The thread count follows the quota in every rule.
version: 1

candidates:
  lean:
    provider: cpu
    session: {enable_cpu_mem_arena: false, enable_mem_pattern: false}
    config: {session.intra_op.allow_spinning: false}
  quiet:
    provider: cpu
    config: {session.intra_op.allow_spinning: false}

rules:
  - id: little-memory  # a trial beside the service could get both killed
    match: {memory.limit: {lt: 1GiB}}
    prefer: [lean]
    measure: false
  - id: throttled  # spinning threads use up the quota
    match: {cpu.quota: {lte: 4}}
    prefer: [quiet, openvino]
    measure: {effort: rapid, tolerance: 10%}
  - id: roomy
    prefer: [cpu, auto]
