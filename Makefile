.PHONY: setup demo test test-slow lint docs

setup: .venv/ready

.venv/ready: scripts/setup setup.py CMakeLists.txt package.xml $(wildcard requirements/* msg/* srv/* launch/*.py config/* test/interfaces/*/*)
	scripts/setup
	touch $@

demo: setup
	scripts/ros-env python -m vpr_ros.nodes.demo out/demo

lint: setup
	scripts/ros-env ruff check .
	scripts/ros-env ruff format --check .
	scripts/ros-env mypy
	scripts/ros-env lint-imports --no-cache

test: lint
	scripts/ros-env pytest -m "not slow"

test-slow: setup
	scripts/ros-env pytest -m slow --durations=10

docs: setup
	scripts/ros-env python -m vpr_ros.apps.parameter_reference > docs/parameters.md
