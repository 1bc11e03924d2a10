version: 1
cases:
  - name: a Jetson
    facts: {nvidia.l4t: 36.3, gpu.vendor: nvidia}
    expect: {rule: jetson, candidates: [cuda, trt, cpu]}
  - name: a Qualcomm board whose NPU takes too little
    facts: {soc.vendor: qualcomm}
    trials: {hexagon: {latency: 5ms, coverage: 40%}, cpu: {latency: 9ms}}
    expect: {rule: qualcomm, winner: cpu}
  - name: an RK3588
    facts: {soc.model: rk3588, cpu.usable: 8}
    expect: {rule: four-big-cores}
  - name: an RK3588 in a small container
    facts: {soc.model: rk3588, cpu.usable: 2}
    expect: {rule: other-boards}
