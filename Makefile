# Each command makes its own virtual environment under .venvs/.
PYTHON ?= python3

# pip compiles nothing here, which saves minutes, so Python must keep what it compiles. Otherwise
# each program that a test starts would compile numpy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/digits.py

test: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -n 2 $(ARGS)

test-slow: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -n 2 -m "slow and not isolated" $(ARGS)

lint: .venvs/test/ready
	.venvs/test/bin/ruff check . .ci
	.venvs/test/bin/ruff format --check . .ci
	.venvs/test/bin/mypy
	.venvs/test/bin/python .ci/check_layers.py

bench: .venvs/bench/ready
	.venvs/bench/bin/python -m benchmarks $(ARGS)

.venvs/demo/ready: PACKAGES = -e '.[demo]'
.venvs/test/ready: PACKAGES = -e '.[test,lint]'
.venvs/bench/ready: PACKAGES = -e . -r benchmarks/requirements.txt
.venvs/bench/ready: benchmarks/requirements.txt

.venvs/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q --no-compile $(PACKAGES)
	touch $@
