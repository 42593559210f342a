# Each command makes its own virtual environment under .venvs/.
PYTHON ?= python3
CLANG ?= clang

# pip compiles nothing here, which saves minutes, so Python must keep what it compiles. Otherwise
# each program that a test starts would compile numpy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-kafka test-postgres lint docs bench fuzz

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/digits.py

test: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -n 2 --dist worksteal $(ARGS)

test-slow: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -n 2 --dist worksteal \
		-m "slow and not isolated and not kafka and not postgres" $(ARGS)

# It needs Java 17 and Maven, which fetches the broker into .venvs/kafka.
test-kafka: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -m kafka $(ARGS)

# It needs the programs of a PostgreSQL server, but none that is running.
test-postgres: .venvs/test/ready
	.venvs/test/bin/python -m pytest -q -m "postgres and not kafka" $(ARGS)

lint: .venvs/test/ready
	.venvs/test/bin/ruff check . .ci
	.venvs/test/bin/ruff format --check . .ci
	.venvs/test/bin/mypy
	.venvs/test/bin/python .ci/check_layers.py

# Open build/site/docs/index.html. Any warning, such as a broken link, is an error.
docs: .venvs/test/ready
	.venvs/test/bin/python -m sphinx -q --fail-on-warning --fresh-env -c docs . build/site

bench: .venvs/bench/ready
	.venvs/bench/bin/python -m benchmarks $(ARGS)

# Needs clang. With Python's own allocator, the sanitizer would not see the ends of small objects.
FUZZ_SECONDS ?= 600
fuzz: .venvs/fuzz/ready
	PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD=$$(echo .venvs/fuzz/lib/*/site-packages/asan_with_fuzzer.so) \
	.venvs/fuzz/bin/python tests/kernel/fuzz.py .venvs/fuzz/inputs -artifact_prefix=.venvs/fuzz/ \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 $(ARGS)

.venvs/fuzz/ready: PACKAGES = . atheris pillow protobuf
.venvs/fuzz/ready: export CC = $(CLANG)
.venvs/fuzz/ready: export CFLAGS = -g -fsanitize=address,fuzzer-no-link,undefined -fsanitize-trap=undefined
.venvs/fuzz/ready: export LDSHARED = $(CLANG) -shared
.venvs/fuzz/ready: $(shell find aiodata -name '*.py')
.venvs/demo/ready: PACKAGES = -e '.[demo]'
.venvs/test/ready: PACKAGES = -e '.[test,lint,docs]'
.venvs/bench/ready: PACKAGES = -e . -r benchmarks/requirements.txt
.venvs/bench/ready: benchmarks/requirements.txt

.venvs/%/ready: pyproject.toml setup.py $(wildcard aiodata/_kernel/*.[ch])
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q --no-compile $(PACKAGES)
	touch $@
