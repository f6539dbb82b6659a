PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Quoted, because the project's path may hold a space.
RUN := "$(CURDIR)/.venv/bin/python" -m
READY := .venv/.ready

.PHONY: report setup test lint constraints

report: $(READY)
	$(RUN) dvc repro
	@echo "The report: $$(ls report/report.pdf report/report.html 2>/dev/null | xargs)"

setup: $(READY)

test: $(READY)
	$(RUN) pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# Pins what is installed. torch pins its own GPU libraries, which differ by platform.
constraints:
	$(RUN) pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' > constraints.txt

$(READY): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(RUN) pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
