# Tests of policy.yaml. Each case describes a device, and says what the policy should do on it.
# No model runs: `trials` holds the figures that a measurement might give.
version: 1

cases:
  - name: a faster GPU wins
    facts: {gpu.vendor: nvidia, ort.providers: [cpu, cuda]}
    trials: {cpu: {latency: 10ms}, cuda: {latency: 2ms}}
    expect: {rule: default, winner: cuda}

  - name: a GPU with wrong answers loses
    facts: {gpu.vendor: nvidia, ort.providers: [cpu, cuda]}
    trials: {cpu: {latency: 10ms}, cuda: {status: wrong_output}}
    expect: {winner: cpu}

  - name: a shared host saves CPU time
    facts: {label.cpu: shared, ort.providers: [cpu]}
    trials: {quiet: {cpu_time: 12ms}, cpu: {cpu_time: 30ms}}
    expect: {rule: shared-cpu, winner: quiet}

  - name: a label turns the accelerators off
    facts: {label.accelerators: "off", gpu.vendor: nvidia, ort.providers: [cpu, cuda]}
    expect: {candidates: [cpu]}
