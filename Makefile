PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
STAMP := .venv/.installed
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-external test-all test-oldest lint bench soak fuzz docs setup

demo: $(STAMP)
	$(BIN)/python examples/demo.py

test: $(STAMP)
	$(BIN)/python -m pytest -m "not external"

test-external: $(STAMP)
	$(BIN)/python -m pytest -m external

test-all: $(STAMP)
	$(BIN)/python -m pytest

test-oldest: $(STAMP)
	$(BIN)/python -m tests.environments onnxruntime==1.24.4 -- $(BIN)/python -m pytest -m "not external"

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/ort-policy lint --strict policies

bench: $(STAMP)
	$(BIN)/python -m benchmarks $(SECTIONS)

soak: $(STAMP)
	$(BIN)/python -m benchmarks soak

fuzz: $(STAMP)
	$(BIN)/python -m tests.lint.mutation 300

docs: $(STAMP)
	$(BIN)/python tools/reference.py

setup: $(STAMP)

$(STAMP): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[cpu,dev,fleet,metrics]"
	$(BIN)/pip install --quiet --disable-pip-version-check --only-binary :all: --editable ".[openvino]" \
		|| echo "OpenVINO could not be installed on this platform; carrying on with the CPU provider."
	$(BIN)/python -m compileall -q policy_engine plugins policies
	touch $@
