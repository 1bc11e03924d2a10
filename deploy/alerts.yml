groups:
  - name: ort-policy
    rules:
      - alert: GpuHostServesFromCpu
        # Leave out, with model!="...", any model that is known to be faster on the CPU.
        expr: ort_policy_chosen{gpu_host="true", provider=~"cpu|openvino|xnnpack"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} serves {{ $labels.model }} from the CPU"
          description: Run `ort-policy doctor` there.
