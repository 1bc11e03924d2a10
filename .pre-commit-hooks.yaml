- id: ort-policy-lint
  name: ort-policy lint
  description: Find mistakes in ort-policy policies.
  entry: ort-policy lint
  language: python
  files: (^|/)(policy|[^/]*\.policy|policies/.*)\.ya?ml$
  require_serial: true
