# yaml-language-server: $schema=../schemas/policy.schema.json
# Android phones. The same model is twice as fast with NNAPI on one phone and wrong on the next, so it is
# always timed and checked, never assumed.
version: 1

candidates:
  npu:
    provider: nnapi
    flags: [USE_FP16, CPU_DISABLED]  # without CPU_DISABLED, NNAPI may run its slow reference kernels unseen
    accuracy: {min_cosine: 0.999}
  # Names that begin with builtin- keep clear of those in a policy that includes this one.
  builtin-qnn:
    provider: qnn
    options: {backend_type: htp, enable_htp_fp16_precision: true}
    config: {session.disable_cpu_ep_fallback: true}  # all of the model or none: an app cannot see placement
    accuracy: {min_cosine: 0.999}

defaults:
  measure: {tolerance: 20%}  # in the same ballpark, the accelerator wins: it saves power
  require: {min_coverage: 75%, max_partitions: 2}

rules:
  # Only an app that has QNN gets these two. The chips that its HTP backend runs on came with Android 11.
  - id: builtin-qnn-and-nnapi  # a custom build; onnxruntime-android-qnn has no NNAPI
    match:
      soc.vendor: qualcomm
      ort.providers: {contains: [qnn, nnapi]}
      android.api_level: {gte: 30, lt: 35}
      not: {nnapi.accelerated: false}
    prefer: [builtin-qnn, npu, xnnpack, cpu]
  - id: builtin-qnn
    match: {soc.vendor: qualcomm, ort.providers: {contains: qnn}, android.api_level: {gte: 30}}
    prefer: [builtin-qnn, xnnpack, cpu]
  - id: no-accelerator
    match: {nnapi.accelerated: false}
    prefer: [xnnpack, cpu]
    measure: {tolerance: 5%}
  - id: nnapi-deprecated  # from Android 15, vendors are dropping their drivers
    match: {android.api_level: {gte: 35}}
    prefer: [xnnpack, cpu, npu]
    measure: {tolerance: 5%}
  - id: nnapi
    match: {android.api_level: {gte: 29}}
    prefer: [npu, xnnpack, cpu]
  - id: no-nnapi
    description: Before API 29, an app cannot keep NNAPI off its slow reference kernels.
    prefer: [xnnpack, cpu]
    measure: {tolerance: 5%}
