# yaml-language-server: $schema=../schemas/policy.schema.json
# These apply under every policy. Lift one with `waive: [id]`.
version: 1

deny: []
