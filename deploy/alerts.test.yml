# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: ort_policy_chosen{instance="dead-driver", model="m", provider="cpu", gpu_host="true"}
        values: 1x10
      - series: ort_policy_chosen{instance="healthy", model="m", provider="cuda", gpu_host="true"}
        values: 1x10
      - series: ort_policy_chosen{instance="recovered", model="m", provider="cpu", gpu_host="true"}
        values: 1 1 0x8
      - series: ort_policy_chosen{instance="no-gpu", model="m", provider="cpu", gpu_host="false"}
        values: 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: GpuHostServesFromCpu
        exp_alerts:
          - exp_labels: {severity: warning, instance: dead-driver, model: m, provider: cpu, gpu_host: "true"}
            exp_annotations:
              summary: dead-driver serves m from the CPU
              description: Run `ort-policy doctor` there.
