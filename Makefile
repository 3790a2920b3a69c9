PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DIST := dist
VERSION = $(shell $(BIN)/python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
WORKERS := -n 2 --dist loadgroup

.PHONY: run test test-quick test-all mutation lint bench bench-faults bench-containers bench-images results schema docs site dist

run: $(INSTALLED)  ## the core cases; ARGS="--devices 2" adds flags
	$(BIN)/replicheck run --tag core $(ARGS)

test: $(INSTALLED)  ## all but the slow tests, with real runs of every command
	$(BIN)/pytest -m "not slow" $(WORKERS)

test-quick: $(INSTALLED)  ## the short tests that need no stack and no network
	$(BIN)/pytest -m quick -n 2

test-all: $(INSTALLED)  ## the slow tests too; TESTS="tests/suite" narrows it
	$(BIN)/pytest $(WORKERS) $(TESTS)

mutation: $(INSTALLED)  ## ARGS="closeness gate.decide" narrows it
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[mutation]'
	$(BIN)/python tests/mutation/mutate.py $(ARGS)

# Every case has a model.py of its own, so mypy takes the folders one at a time.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy harness benchmarks reports/results.py docs/*.py docs/examples docs/website ci/nightly cases/conftest.py
	$(BIN)/mypy ci/action
	for case in cases/*/case.toml; do $(BIN)/mypy "$${case%/case.toml}" || exit 1; done

bench: $(INSTALLED)  ## several hours on 2 cores; ROUNDS=1 runs each comparison once, not 3 times
	$(BIN)/python benchmarks/budget.py
	$(BIN)/python benchmarks/search_logs.py
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/sandbox.py
	$(BIN)/python benchmarks/gate.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/check.py $(ROUNDS)
	$(BIN)/python benchmarks/matrix.py core $(ROUNDS)
	$(BIN)/python benchmarks/matrix.py full $(ROUNDS)

bench-faults: $(INSTALLED)  ## planted faults; RUNS=1 checks each correct program once, not 5 times
	$(BIN)/python benchmarks/planted_faults.py $(RUNS)

bench-containers: $(INSTALLED)  ## BASE=IMAGE names a base other than the default one
	$(BIN)/python benchmarks/containers.py $(BASE)

bench-images: $(INSTALLED)  ## the disk of the GPU images; needs no GPU, and about 75 GB free
	$(BIN)/python benchmarks/gpu_images.py $(BASE)

results: RUN := reports/runs/results-$(shell date -u +%Y%m%dT%H%M%SZ)
results: $(INSTALLED)  ## run the whole matrix, and rewrite reports/results.md from it
	$(BIN)/replicheck run --out $(RUN)
	$(BIN)/python reports/results.py $(RUN)

schema: $(INSTALLED)
	$(BIN)/python -m replicheck.record.run_json > reports/run.schema.json
	$(BIN)/python -m replicheck.record.check_json > reports/check.schema.json
	$(BIN)/python -m replicheck.record.sweep_json > reports/sweep.schema.json

docs: $(INSTALLED)  ## rewrite the generated parts of docs/reference.md and docs/gpu.md
	$(BIN)/python docs/make_commands.py
	$(BIN)/python docs/make_gpu_table.py

site: $(INSTALLED)  ## the manual and the catalogue; SOURCE_URL= is where the repository's files are
	rm -rf build/site
	PYTHONPATH=docs:reports $(BIN)/python -m website build/site $(if $(SOURCE_URL),--source-url "$(SOURCE_URL)")

dist: $(INSTALLED)  ## the source archive and the wheel; TAG=v1.2.3 must be the package's version
	@[ "$${TAG:-v$(VERSION)}" = "v$(VERSION)" ] \
		|| { echo "The tag $$TAG is not v$(VERSION), the version in pyproject.toml." >&2; exit 1; }
	$(BIN)/uv build --no-create-gitignore --out-dir "$(DIST)"

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "replicheck needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q harness/replicheck
	touch $@
