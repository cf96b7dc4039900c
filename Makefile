.PHONY: setup demo test test-slow test-kilted lint docs

PYTEST = scripts/ros-env pytest --durations=10
# Nodes keep deadlines, so their tests have the machine to themselves. The others take a core each.
IN_PARALLEL = --numprocesses=auto --maxprocesses=4 --dist=worksteal

setup: .venv/ready

BUILT_FROM = scripts/setup setup.py CMakeLists.txt package.xml $(wildcard requirements/* msg/* srv/* launch/*.py config/* test/interfaces/*/*)

.venv/ready: $(BUILT_FROM)
	scripts/setup
	touch $@

.venv-kilted/ready: $(BUILT_FROM)
	VPR_ROS_WHEELS=kilted scripts/setup
	touch $@

demo: setup
	scripts/ros-env python -m vpr_ros.nodes.demo out/demo

lint: setup
	scripts/ros-env ruff check .
	scripts/ros-env ruff format --check .
	scripts/ros-env mypy
	scripts/ros-env lint-imports --no-cache

test: lint
	$(PYTEST) -m "not slow and not ros" $(IN_PARALLEL)
	$(PYTEST) -m "not slow and ros"

test-slow: setup
	$(PYTEST) -m "slow and not ros" $(IN_PARALLEL)
	$(PYTEST) -m "slow and ros"

test-kilted: .venv-kilted/ready
	VPR_ROS_WHEELS=kilted $(PYTEST) -m "ros and not slow"

docs: setup
	scripts/ros-env python -m vpr_ros.tools.parameter_reference > docs/parameters.md
