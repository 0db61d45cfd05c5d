# rustup puts cargo here, and a shell that has just installed it does not know yet.
export PATH := $(PATH):$(HOME)/.cargo/bin

DIR ?= .wayfold

.PHONY: run test test-extra lint build

run: build
	target/release/wayfold dev --dir "$(DIR)" --demo

build:
	scripts/setup.sh run
	env cargo build --locked --release

test: lint
	env cargo test --locked --workspace -- --skip extra::

# The tests that need further programs.
test-extra:
	scripts/setup.sh test-extra
	env cargo test --locked --workspace --test system -- extra::

lint:
	scripts/setup.sh test
	env cargo fmt --all --check
	env cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck scripts/*.sh .ci/run
