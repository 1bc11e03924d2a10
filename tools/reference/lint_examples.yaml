# An example of each lint code. `make docs` lints them and writes docs/reference/lint-codes.md.
# Every example leaves out its first line, `version: 1`.

# The `-` lines of a diff have the fault, and the `+` lines repair it.
warnings:
  impossible-value:
    diff: |2
       rules:
      -  - {id: a, match: {cpu.arch: arm64, soc.model: Snapdragon 8 Gen 2}, prefer: [xnnpack]}
      +  - {id: a, match: {cpu.arch: aarch64, soc.model: sm8550}, prefer: [xnnpack]}
         - {id: rest, prefer: [cpu]}
    about: >-
      No device reports this value. It is another name for a known value, a misspelling of one, or has the wrong form.
      Or it is a slip: a model file's suffix or folder, a list without brackets, quotes inside the text, a variable,
      stray white space, a look-alike sign, a negation or a regular expression. [The list of facts](facts.md#known-values) lists the known values. A new chip or vendor that is well
      formed gets no warning. If your device really reports the value, [silence the line](../policy.md#lint-it).
      An unknown member of `ort.providers` gets the same warning under the code `unknown-provider`.
  literal-wildcard:
    diff: |2
       rules:
      -  - {id: a, match: {board.model: "Raspberry Pi*"}, prefer: [xnnpack]}
      +  - {id: a, match: {board.model: {glob: "Raspberry Pi*"}}, prefer: [xnnpack]}
         - {id: rest, prefer: [cpu]}
    about: >-
      Without `glob`, `*` and `?` match only themselves.
  never-matches:
    diff: |2
       rules:
      -  - {id: a, match: {android.api_level: {lt: 27, gte: 31}}, prefer: [cpu]}
      +  - {id: a, match: {not: {android.api_level: {gte: 27, lt: 31}}}, prefer: [cpu]}
         - {id: rest, prefer: [cpu]}
    about: >-
      The tests of a rule or a deny contradict one another. No level is both below 27 and at least 31.
  hidden-rule:
    diff: |2
       rules:
      +  - {id: middle, match: {android.api_level: [28, 29]}, prefer: [xnnpack]}
         - {id: new, match: {android.api_level: {gte: 29}}, prefer: [cpu]}
         - {id: old, match: {android.api_level: {lt: 29}}, prefer: [cpu]}
      -  - {id: middle, match: {android.api_level: [28, 29]}, prefer: [xnnpack]}
         - {id: rest, prefer: [cpu]}
    about: >-
      The rule never wins. Earlier rules, alone or together, take every device that it matches.
  uncovered-devices:
    diff: |2
       rules:
      -  - {id: a, match: {model.quantized: [true, false]}, prefer: [cpu]}
      +  - {id: a, prefer: [cpu]}
    about: >-
      Some device matches no rule, so it gets the CPU without a trial. Often it is a device that lacks the fact.
  no-candidate:
    diff: |2
       rules:
      -  - {id: a, match: {android.api_level: {lt: 27}}, prefer: [nnapi]}
      +  - {id: a, match: {android.api_level: {lt: 27}}, prefer: [xnnpack]}
         - {id: rest, prefer: [cpu]}
    about: >-
      The rule has nothing to try. On every device that it wins, each candidate is denied or cannot run.
  sometimes-no-candidate:
    diff: |2
      -rules: [{id: a, prefer: [cuda]}]
      +rules: [{id: a, prefer: [cuda, cpu]}]
    about: >-
      On some devices the rule has nothing to try: here, those without an NVIDIA GPU. The check assumes that every
      provider is installed. It leaves out the known issues that deny the CPU. Under `on_failure: error` this is
      only a note, because such a rule is meant to refuse those devices.
  flag-below-api-level:
    diff: |2
       candidates: {c: {provider: nnapi, flags: [CPU_DISABLED]}}
       rules:
      -  - {id: a, match: {android.api_level: {gte: 28}}, prefer: [c, cpu]}
      +  - {id: a, match: {android.api_level: {gte: 29}}, prefer: [c, cpu]}
         - {id: rest, prefer: [cpu]}
    about: >-
      The rule gives a flag to phones that are too old for it. `CPU_DISABLED` needs API 29.
  dead-driver:
    diff: |2
       rules:
      -  - {id: a, match: {gpu.vendor: nvidia}, prefer: [cuda], on_failure: error}
      +  - {id: a, match: {label.pool: gpu}, prefer: [cuda], on_failure: error}
         - {id: rest, prefer: [cpu]}
    about: >-
      The rule should stop a host whose GPU fails. But `gpu.vendor` goes missing when the driver dies, so that
      host gets another rule and starts. A label does not go missing. The finding's example is the host after its
      driver died.
  lowered-precision:
    diff: |2
      -candidates: {c: {provider: tensorrt, options: {trt_fp16_enable: true}}}
      +candidates: {c: {provider: tensorrt, options: {trt_fp16_enable: true}, accuracy: {min_cosine: 0.999}}}
       rules: [{id: a, prefer: [c, cpu]}]
    about: >-
      The candidate lowers precision, so it is likely to miss the default accuracy bound. Give it a bound of its
      own.
  unmeasured-candidate:
    diff: |2
       candidates: {c: {provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}}}
      -rules: [{id: a, prefer: [c, cpu], measure: false}]
      +rules: [{id: a, prefer: [c, cpu]}]
    about: >-
      A candidate with `transform` or `model` runs only after a trial. Under `measure: false` there is none.
  unused-candidate:
    diff: |2
       candidates: {c: {provider: cpu}}
      -rules: [{id: a, prefer: [cpu]}]
      +rules: [{id: a, prefer: [c, cpu]}]
    about: >-
      No rule uses the candidate. If you keep it for `ORT_POLICY_FORCE`, silence the line.
  ignored-setting:
    diff: |2
      -rules: [{id: a, prefer: [cpu], measure: false, require: {max_p95: 40ms}}]
      +rules: [{id: a, prefer: [cpu], require: {max_p95: 40ms}}]
    about: >-
      Another setting leaves this one without effect. Here nothing is measured, so the limit is never checked.
  unknown-config-key:
    diff: |2
      -candidates: {c: {provider: cpu, config: {session.intra_op.allow_spining: false}}}
      +candidates: {c: {provider: cpu, config: {session.intra_op.allow_spinning: false}}}
       rules: [{id: a, prefer: [c, cpu]}]
    about: >-
      The config key is not a known one. ONNX Runtime silently ignores a key that it does not know.
  undecided:
    diff: |2
       rules:
      +  - {id: b, match: {soc.model: {glob: "*650"}}, prefer: [xnnpack]}
         - {id: a, match: {soc.model: {glob: "*50"}}, prefer: [cpu]}
      -  - {id: b, match: {soc.model: {glob: "*650"}}, prefer: [xnnpack]}
         - {id: rest, prefer: [cpu]}
    about: >-
      This is a note. [The analysis](../policy.md#lint-it) found neither a proof nor an example, so check the rule
      with a test case.

# A code has a failing and a fixed text, which go into the frame. `\n` is a new line, and `\t` a tab.
errors:
  "In a policy":
    frame: "version: 1\n%s\n"
    codes:
      yaml-syntax: ['waive: [a', 'waive: []']
      tab-indentation: ['\twaive: []', 'waive: []']
      not-text: ['waive: ["\0"]', 'waive: []']
      yaml-tag: ['waive: !ids []', 'waive: []']
      unknown-alias: ['waive: *none', 'waive: &none []']
      several-documents: ['---', 'waive: []']
      unknown-key: ['waives: []', 'waive: []']
      duplicate-key: ['version: 1', 'waive: []']
      missing-key: ['rules: [{id: a}]', 'rules: [{id: a, prefer: [cpu]}]']
      wrong-type: ['rules: [{id: a, prefer: cpu}]', 'rules: [{id: a, prefer: [cpu]}]']
      empty-list: ['rules: [{id: a, prefer: []}]', 'rules: [{id: a, prefer: [cpu]}]']
      bad-name: ['rules: [{id: " ", prefer: [cpu]}]', 'rules: [{id: a, prefer: [cpu]}]']
      unknown-candidate: ['rules: [{id: a, prefer: [cpus]}]', 'rules: [{id: a, prefer: [cpu]}]']
      repeated-preference: ['rules: [{id: a, prefer: [cpu, cpu]}]', 'rules: [{id: a, prefer: [cpu]}]']
      duplicate-id: ['deny: [{id: nnapi-before-api-27, providers: [nnapi]}]', 'deny: [{id: no-nnapi, providers: [nnapi]}]']
      reserved-name: ['candidates: {cpu: {provider: cpu}}', 'candidates: {lean: {provider: cpu}}']
      duplicate-candidate: ['include: builtin:android\ncandidates: {npu: {provider: qnn}}', 'include: builtin:android\ncandidates: {htp: {provider: qnn}}']
      bad-include: ['include: /etc/base.yaml', 'include: builtin:default']
      unreadable-include: ['include: builtin:defaults', 'include: builtin:default']
      include-cycle: ['include: policy.yaml', 'include: builtin:default']
      unknown-waiver: ['waive: [nnapi-before-27]', 'waive: [nnapi-before-api-27]']
  "In a `match`":
    frame: "version: 1\ndeny: [{id: a, providers: all, match: {%s}}]"
    codes:
      unknown-fact: ['soc.vender: google', 'soc.vendor: google']
      unknown-operator: ['cpu.cores: {min: 4}', 'cpu.cores: {gte: 4}']
      wrong-operator: ['cpu.features: avx2', 'cpu.features: {contains: avx2}']
      inline-comparison: ['android.api_level: ">=29"', 'android.api_level: {gte: 29}']
      missing-unit: ['memory.limit: {lt: 512}', 'memory.limit: {lt: 512MiB}']
      unknown-unit: ['memory.limit: {lt: 512M}', 'memory.limit: {lt: 512MB}']
  "In a rule":
    frame: "version: 1\nrules: [{id: a, prefer: [cpu], %s}]"
    codes:
      unknown-choice: ['measure: {effort: fast}', 'measure: {effort: rapid}']
      out-of-range: ['require: {min_coverage: 120%}', 'require: {min_coverage: 100%}']
      conflicting-keys: ['require: {accuracy: {min_cosine: 0.9, atol: 1}}', 'require: {accuracy: {min_cosine: 0.9}}']
  "In a candidate `c`":
    frame: "version: 1\ncandidates: {c: {%s}}"
    codes:
      unknown-provider: ['provider: CUDAExecutionProvider', 'provider: cuda']
      removed-provider: ['provider: rocm', 'provider: migraphx']
      unknown-option: ['provider: cuda, options: {prefer_nwhc: true}', 'provider: cuda, options: {prefer_nhwc: true}']
      unknown-flag: ['provider: nnapi, flags: [FP16]', 'provider: nnapi, flags: [USE_FP16]']
      pointer-option: ['provider: cuda, options: {user_compute_stream: 1}', 'provider: cuda']
      conflicting-options: ['provider: nnapi, flags: [CPU_ONLY, CPU_DISABLED]', 'provider: nnapi, flags: [CPU_DISABLED]']
      unknown-attribute: ['provider: cpu, session: {threads: 1}', 'provider: cpu, session: {intra_op_num_threads: 1}']
      ineffective-config-key: ['provider: cpu, config: {session.intra_op_num_threads: 1}', 'provider: cpu, session: {intra_op_num_threads: 1}']
      refused-setting: ['provider: cpu, session: {enable_profiling: true}', 'provider: cpu']
      unknown-transform: ['provider: cpu, transform: int4, accuracy: {min_cosine: 0.98}', 'provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}']
      model-path: ['provider: cpu, model: ../small.onnx, accuracy: {min_cosine: 0.98}', 'provider: cpu, model: small.onnx, accuracy: {min_cosine: 0.98}']
      missing-accuracy: ['provider: cpu, transform: int8', 'provider: cpu, transform: int8, accuracy: {min_cosine: 0.98}']
      then-cycle: ['provider: tensorrt, then: [c]', 'provider: tensorrt, then: [cuda]']
      then-after-cpu: ['provider: tensorrt, then: [cpu, cuda]', 'provider: tensorrt, then: [cuda]']
      repeated-provider: ['provider: cuda, then: [cuda]', 'provider: cuda']
  "As a whole file":
    frame: "%s"
    codes:
      newer-version: ['version: 2', 'version: 1']
      json-syntax: ['{"version": 1', '{"version": 1}']
      empty-file: ['# to do', 'version: 1']
      too-deep: ['[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]', 'version: 1']
      alias-bomb: ['[&a [x,x,x,x,x,x,x,x,x], &b [*a,*a,*a,*a,*a,*a,*a,*a,*a], &c [*b,*b,*b,*b,*b,*b,*b,*b,*b], &d [*c,*c,*c,*c,*c,*c,*c,*c,*c], &e [*d,*d,*d,*d,*d,*d,*d,*d,*d]]', 'version: 1']

# These need a model or a plugin, and so have no example.
others:
  coverage-estimate: "A note, with `--model`: the candidate's [coverage](../android.md) meets its rule's limits."
  low-coverage: With `--model`, the candidate would miss `min_coverage` or `max_partitions`.
  no-accelerator: With `--model`, the candidate would run on NNAPI's slow reference kernels.
  no-estimate: "A note, with `--model`: the candidate uses QNN, which has no estimate."
  unusable-bound: >-
    With `--model`, [an accuracy bound](../accuracy.md#choose-a-bound) cannot work. It cannot see some output, it
    names an output that the model lacks, its `min_agreement` has no labels or too few steps to count, or it has
    `ignore_padding` and the model has no attention mask. It is a note where padding would count against a bound.
  broken-check: A plugin's check raised an error or hung.
