PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
STAMP := .venv/.installed
PARALLEL_TESTS := $(BIN)/python -m pytest -n 2 --dist worksteal
EMULATORS := qemu-user-static wine wine64
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-external test-long test-all test-oldest test-platforms lint bench soak fuzz docs setup

demo: $(STAMP)
	$(BIN)/python examples/demo.py

test: $(STAMP)
	$(PARALLEL_TESTS) -m "not external and not slow"

test-external: $(STAMP)
	$(PARALLEL_TESTS) -m "slow and not external"
	$(BIN)/python -m pytest -m "external and not long"

test-long: $(STAMP)
	$(BIN)/python -m pytest -m long

test-all: test test-external test-long test-oldest test-platforms

# Windows under Wine and aarch64 under qemu. It installs both with apt, so it needs root if they are missing.
test-platforms: $(STAMP)
	dpkg -s $(EMULATORS) >/dev/null 2>&1 || (apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(EMULATORS))
	$(BIN)/python -m tests.integration.platforms $(PLATFORMS)

# Newer platformdirs declares a pytest plugin, which the oldest lacks. The deselected test needs the extra `quantize`.
test-oldest: $(STAMP)
	$(BIN)/python -m tests.support.environments onnxruntime==1.24.4 ml_dtypes==0.5.0 -- $(PARALLEL_TESTS) -m "not external" \
		-p no:platformdirs --deselect 'tests/unit/plugins/transforms/test_lossy.py::test_an_old_model_is_converted_too[int8-static]'

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports --no-logo
	$(BIN)/ort-policy lint --strict policies

bench: $(STAMP)
	$(BIN)/python -m benchmarks $(SECTIONS)

soak: $(STAMP)
	$(BIN)/python -m benchmarks soak differential

fuzz: $(STAMP)
	$(BIN)/python -m tests.unit.review.mutation 300

docs: $(STAMP)
	$(BIN)/python -m tools.reference
	$(BIN)/python tools/schema.py

setup: $(STAMP)

$(STAMP): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[cpu,dev,fleet,metrics]"
	$(BIN)/pip install --quiet --disable-pip-version-check --only-binary :all: --editable ".[openvino]" \
		|| echo "OpenVINO could not be installed on this platform; carrying on with the CPU provider."
	$(BIN)/python -m compileall -q policy_engine plugins policies
	touch $@
