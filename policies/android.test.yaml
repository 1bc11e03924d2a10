version: 1
cases:
  - name: NNAPI is kept in the same ballpark
    facts: {android.api_level: 31}
    trials: {npu: {latency: 23ms, coverage: 90%}, xnnpack: {latency: 20ms}, cpu: {latency: 25ms}}
    expect: {rule: nnapi, winner: npu}
  - name: the CPU wins where NNAPI is much slower
    facts: {android.api_level: 31}
    trials: {npu: {latency: 80ms, coverage: 90%}, xnnpack: {latency: 40ms}, cpu: {latency: 25ms}}
    expect: {winner: cpu}
  - name: a model in many pieces stays off NNAPI
    facts: {android.api_level: 31}
    trials: {npu: {latency: 9ms, partitions: 3}, cpu: {latency: 25ms}}
    expect: {winner: cpu}
  - name: a phone without an accelerator
    facts: {android.api_level: 33, nnapi.accelerated: false}
    expect: {rule: no-accelerator, candidates: [xnnpack, cpu]}
  - name: Android 15 prefers the CPU
    facts: {android.api_level: 35}
    expect: {rule: nnapi-deprecated, candidates: [xnnpack, cpu, npu]}
  - name: Android 7 never tries NNAPI
    facts: {android.api_level: 25}
    expect: {rule: no-nnapi, candidates: [xnnpack, cpu]}
