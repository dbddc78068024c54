PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv does not read pip's settings, so it is handed pip's index.
UV_INSTALL = index="$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}"; \
	$(BIN)/uv pip install --quiet --python $(BIN)/python \
	$${index:+--default-index "$$index"} -c constraints.txt

.PHONY: demo test

demo: $(VENV)/installed
	mkdir -p data/local
	run="$$(mktemp -d data/local/demo-XXX)" && \
	$(BIN)/asa train asa_garage.tasks.public:door_key_with_no_hands --steps 100000 --out "$$run" && \
	$(BIN)/asa skills "$$run"

test: $(VENV)/installed-pytorch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 -q

$(VENV)/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(UV_INSTALL) --compile-bytecode -e ".[dev]"
	touch $@

# pip installs PyTorch, so that a CPU build in its find-links or extra indexes takes precedence.
$(VENV)/installed-pytorch: $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --no-compile -c constraints.txt torch
	$(UV_INSTALL) -r pyproject.toml --extra pytorch
	touch $@
