# yaml-language-server: $schema=../schemas/policy.schema.json
version: 1

rules:
  # The CPU keeps a tie; any other installed provider has to be right and measurably faster.
  - id: default
    prefer: [cpu, auto]
