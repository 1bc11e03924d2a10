# What `make docs` adds to each command's help: its JSON, and what else a script relies on.
"": |
  Results go to stdout. Progress, warnings and errors go to stderr. An option that you leave out is read from
  [its variable](../deploy.md#the-library). `ORT_POLICY_TRACEBACK=1` shows the traceback of an unexpected error.
  Piped output is not folded, unless `COLUMNS` is set.

  The exit status is 0 if all is well, 1 if problems were found, 2 if the command could not run, and 3 if it cannot
  tell. It is 130 after an interrupt, and 141 if the reader of stdout went away. `--html`, `--junit` and `--markdown`
  write only to a new path, to an empty file, or over an earlier report of that kind.
run: |
  The exit status is the program's, or 127 if it is not found, and 126 if it cannot be started.
learn: |
  The exit status is 1 if the program or a tuning failed, or if no model was tuned. Without `--save-inputs`, the samples
  exist only in a private temporary folder, which is removed when `learn` ends.

  The JSON has `version`, the program's `exit_status`, and `models`. Each has `model`, `model_id`, `path`, `status`
  (`tuned`, `failed`, `left_alone` or `never_ran`), `reason`, `sessions`, `runs`, `decision`, `inputs` and `tune_command`.
status: |
  The JSON has `version` and `sessions`. Each has `pid`, `model`, `model_id`, `path`, `state`, `reason`, `runs`, `choice`
  and `speedup`. The list is kept in `/dev/shm`, or else in the temporary folder, and holds 256 sessions for each process.
tune: |
  The exit status is 1 if no candidate passed. The JSON follows [the decision's schema](../../schemas/decision.schema.json).
profile: |
  The JSON has `version`, `model`, `notes`, `peak_gflops`, `padding`, `decision`, `accuracy`, and:

  - `operators`: each `op`, `nodes`, `share`, `ms`, `gflops` and `share_of_peak` on plain ORT
  - `slowest_nodes`: the same, with `name`, `inputs` and `outputs`
  - `tuned`: those two after tuning, or null
  - `throughput`: each `batch`, `concurrency` and `per_second`
  - `advice`: each `kind`, `title`, `gain`, `accuracy`, `figure`, and `policy` or `code`; `rejected` has the other ideas
compare: |
  The JSON has `version`, `status` (`passed`, `failed` or `inconclusive`), `answers`, `latency`, `old` and `new`. Each
  check has a `status`, which may be `skipped`, and a `reason`; `latency` also has `ratio`, `interval` and `pairs`. Each
  side has `model`, `ort`, `latency_ms`, `memory_bytes` and `open_ms`. In JUnit, a check that cannot tell is an `error`.

  Goldens are one `.npz` file for each sample, and `goldens.json`. They refuse other inputs. The Python of
  `--new-python` needs only ORT and numpy, and may be 3.8 or later.
explain: |
  The JSON has `policy`, `rule`, `candidates`, `descriptions`, `denied`, `plan`, and:

  - `rules`: each `id`, `status` (`matched`, `not_matched` or `shadowed`), `reason`, `description`, `file` and `line`
  - `estimates`, with `--model`: each `candidate`, `provider`, `nodes`, `taken`, `partitions` and `blockers`

  With `--fleet`, it has `policy`, `hosts`, `unmatched`, `unreached` and `rules`, each with `id`, `description`, `hosts`
  and `shadowed`. A host counts for each rule that serves one of its models.
doctor: |
  A provider is `usable`, `possible` (on a saved device or a phone), `unusable`, `absent`, `denied` or `unknown`. The
  exit status is 1 on any error. The JSON has `version`, `runtime`, `plugins`, `providers` (each `provider`, `status`,
  `reason`, `repair`), `findings` (each `code`, `severity`, `message`, `help`) and a log's `partitions`. The file of
  `--report` has `version`, `ort_policy`, `facts`, `checks` and `models`.
cache list: |
  The gain, `speedup` in the JSON, is plain ORT's latency over the winner's, where that was confirmed. `seeded` marks a
  decision that was measured on random inputs. A cache that everyone can read notes no path in a private folder.
lint: |
  In a folder, it takes `policy.yaml` and any YAML file that looks like a policy. A policy in JSON has to be named. The
  JSON is a list of findings, each with `code`, `severity`, `file`, `line`, `column`, `message`, `help`, and at times an
  `example`: the facts of a device that has the problem.
test: |
  The rules of an included `builtin:` policy do not count for `--fail-under`. A policy without cases counts as 0%.
diff: |
  The exit status is 0 if the policies are equivalent, 1 if not, and 3 if the analysis could not finish. The JSON is a
  list of changes, each with `kind` (`rule` or `deny`), `old`, `new`, `message`, `differences` and `example`. `--fleet`
  adds `hosts` and `measure_again`.
export: |
  The format `json` has `version`, `facts`, and the `plan` and `estimates` of `explain`. The commands of `perf-test`
  follow that tool's source, and have never been run. Triton's backend has the providers `cpu`, `cuda`, `tensorrt` and
  `openvino`, and needs the rank of every input and output.
fleet advance: |
  The JSON has the keys of `check`, and `action` (`widen`, `promote`, `withdraw`, `wait` or `none`), `share` and `renewed`.
fleet check: |
  The JSON has `version`, `verdict`, `reason`, `release` and `classes`. Each class has `class`, `status`, `canaries`,
  `stable`, `ratio`, `tail_ratio`, `reason` and `figures`, each with `model`, `measure`, `canary_ms`, `stable_ms` and `ratio`.
fleet history: |
  The JSON has `version` and `history`. Each change has `sequence`, `action`, `release`, `time`, `user`, `message`, `keys`,
  `stable`, `canary`, `share`, `matches`, `within` and `fault`. The signature proves the key, but not the user's name.
fleet pull: |
  The folder of `--to` holds `policy.yaml`, the last three `releases/` and `state.json`. `policy.yaml` is a symlink, or
  where that is not allowed, a short file that names the release. `pull` overwrites only what it wrote.
fleet status: |
  The JSON has `version`, `manifest`, `hosts`, `malformed`, `stale`, `wrong_clock`, `releases`, and:

  - `judgement`: the `verdict`, `reason` and `classes` of `check`, or null without a canary
  - `classes`: each `class`, `hosts`, `unusable`, `releases`, `providers`, `fallbacks`, `failures`, `silent` and `latencies`
  - `host_list`, with `--hosts`: each `host`, `report`, `class`, `release`, `providers`, `errors`, `time`, `starts`,
    `abnormal_ends`, `exits`, `pull_error`, `key_ids` and `product_version`
