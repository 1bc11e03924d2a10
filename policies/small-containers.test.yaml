version: 1
cases:
  - name: little memory means no trial
    facts: {memory.limit: 512MiB}
    expect: {rule: little-memory, winner: lean}
  - name: a quota stops the spinning
    facts: {memory.limit: 4GiB, cpu.quota: 1.5}
    expect: {rule: throttled, candidates: [quiet, openvino]}
  - name: no limits
    facts: {memory.limit: 64GiB}
    expect: {rule: roomy}
