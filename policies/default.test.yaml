version: 1
cases:
  - name: the CPU keeps a tie
    facts: {cpu.arch: x86_64, ort.providers: [cpu, openvino]}
    trials: {cpu: {latency: 10ms}, openvino: {latency: 9.7ms, coverage: 100%}}
    expect: {rule: default, candidates: [cpu, openvino], winner: cpu}
  - name: a faster provider wins
    facts: {gpu.vendor: nvidia, ort.providers: [cpu, cuda]}
    trials: {cpu: {latency: 10ms}, cuda: {latency: 2ms, coverage: 100%}}
    expect: {winner: cuda}
  - name: an installed provider without its device is left out
    facts: {ort.providers: [cpu, cuda]}
    expect: {candidates: [cpu]}
