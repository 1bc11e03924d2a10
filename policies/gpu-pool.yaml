# yaml-language-server: $schema=../schemas/policy.schema.json
# A pool of GPU servers beside CPU ones. Start the GPU hosts with ORT_POLICY_LABELS=pool=gpu.
version: 1

candidates:
  trt:
    provider: tensorrt
    options: {trt_fp16_enable: true}
    then: [cuda]
    accuracy: {min_cosine: 0.9999}

rules:
  - id: gpu-pool
    match: {label.pool: gpu}  # unlike nvidia.driver, a label still matches when the driver is dead
    prefer: [cuda, trt, migraphx]
    measure: {tolerance: 10%, timeout: 10m, budget: 30m}  # TensorRT builds for minutes
    require: {min_coverage: 50%}
    on_failure: error  # a host that cannot use its GPU must not join the pool
  - id: cpu-pool
    prefer: [cpu, openvino]
