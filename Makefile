BIN := .venv/bin
PYTHON :=
MARKERS := not extended

.PHONY: install demo test test-all lint bench

# Finds or downloads the Python in .python-version, unless given one: make PYTHON=/path/to/python
install:
	@PYTHON='$(PYTHON)' bash scripts/setup-venv.sh

demo: install
	$(BIN)/graphward demo

# DGL has no wheel for some platforms; its tests skip there, which is a failure only in CI.
# Many tests start the command, and each start would compile it again where no bytecode is kept.
test: install
	-$(BIN)/graphward install-dgl
	$(BIN)/python -m compileall -q graphward
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m '$(MARKERS)' $(TESTS)

test-all:
	$(MAKE) test MARKERS=

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Such as: make bench JOBS='scan audit --sizes small'
bench: install
	$(BIN)/python -m benchmarks.commands $(JOBS)
