version: 1
cases:
  - name: TensorRT wins where it is clearly faster
    facts: {label.pool: gpu, gpu.vendor: nvidia}
    trials: {cuda: {latency: 4ms}, trt: {latency: 2ms}}
    expect: {rule: gpu-pool, candidates: [cuda, trt], winner: trt}
  - name: a dead driver stops the start
    facts: {label.pool: gpu, ort.providers: [cpu, cuda, tensorrt]}
    expect: {candidates: [], winner: error}
  - name: a host outside the pool leaves its GPU alone
    facts: {gpu.vendor: nvidia}
    expect: {rule: cpu-pool, candidates: [cpu, openvino]}
