# yaml-language-server: $schema=../schemas/policy.schema.json
# Single-board computers.
version: 1

candidates:
  trt:
    provider: tensorrt
    options: {trt_fp16_enable: true}
    then: [cuda]
    accuracy: {min_cosine: 0.999}
  hexagon:
    provider: qnn  # it takes nodes only with fixed_shapes
    accuracy: {min_cosine: 0.999}
  big-cores:
    provider: cpu
    session: {intra_op_num_threads: 4}

defaults:
  measure: {timeout: 5m, budget: 15m}

rules:
  - id: jetson
    match: {any: [{nvidia.l4t: {exists: true}}, {soc.vendor: nvidia}]}
    prefer: [cuda, trt, cpu]
    measure: {timeout: 20m, budget: 1h}
  - id: qualcomm
    match: {soc.vendor: qualcomm}
    prefer: [hexagon, cpu]
    measure: {tolerance: 20%}
    require: {min_coverage: 75%}
  - id: four-big-cores  # the little ones hold back every parallel loop
    match: {soc.model: [rk3588, rk3588s, rk3576], cpu.usable: {gt: 4}}
    prefer: [big-cores, cpu, xnnpack]
  - id: other-boards
    prefer: [cpu, xnnpack]
