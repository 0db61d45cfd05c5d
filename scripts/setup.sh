#!/usr/bin/env bash
# Installs what `make run`, `make test` or `make test-extra` lacks. The argument is that target.
# Without apt it installs nothing, and lists what is missing.
set -euo pipefail

purpose=${1:?usage: setup.sh run|test|test-extra}
min_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
min_java=17
min_postgres=15
good_postgres=17
if [ "$(uname)" = Darwin ]; then
  cache=$HOME/Library/Caches/wayfold
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/wayfold
fi

has() { command -v "$1" >/dev/null; }
at_least() { [ -n "$1" ] && [ "$(printf '%s\n' "$1" "$2" | sort -V | head -n 1)" = "$2" ]; }
fail() { printf '%s\n' "$@" >&2; exit 1; }

rust_version() { cargo --version 2>/dev/null | cut -d ' ' -f 2 || true; }
java_version() { "${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p' || true; }

# The newest server in the places where the local stack looks.
postgres_version() {
  for server in "${PG_BIN:-}/postgres" "$(command -v postgres || true)" \
    {/usr/lib/postgresql,/usr,/opt/homebrew/opt,/usr/local/opt,"$cache"}/*/bin/postgres; do
    if [ -x "$server" ]; then "$server" --version; fi
  done | sed -n 's/^postgres (PostgreSQL) \([0-9]*\).*/\1/p' | sort -n | tail -n 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    fail "Run this as root, then try again:" "  apt-get update && apt-get install ${packages[*]}"
  fi
}

apt_install() { as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"; }
apt_offers() { apt-cache show "$1" >/dev/null 2>&1; }

# From 17 on, PostgreSQL has cheaper vacuum and writes; 15 works too, so a failure here is not fatal.
if ! at_least "$(postgres_version)" $good_postgres && [ -z "${PG_BIN:-}" ] && has micromamba; then
  echo "Installing PostgreSQL 18 from conda-forge into $cache"
  micromamba create --yes --quiet --prefix "$cache/postgresql-18" --channel conda-forge postgresql=18 ||
    echo "That failed; using the system's PostgreSQL instead." >&2
fi

missing=()
packages=()
need() {
  missing+=("$1")
  packages+=("${@:2}")
}
{ has cc && has c++; } || need "a C and C++ compiler" build-essential
has pkg-config || need pkg-config pkg-config
pkg-config --exists zlib 2>/dev/null || need "zlib's headers" zlib1g-dev
at_least "$(java_version)" $min_java || need "Java $min_java or later" default-jre-headless
has mvn || need Maven maven
at_least "$(postgres_version)" $min_postgres || need "the PostgreSQL server, $min_postgres or later" postgresql
[ "$purpose" != test ] || has shellcheck || need ShellCheck shellcheck
[ "$purpose" != test-extra ] || [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ] || has rabbitmq-server ||
  need RabbitMQ rabbitmq-server
at_least "$(rust_version)" "$min_rust" || has rustup || need "Rust $min_rust or later (https://rustup.rs)" curl ca-certificates

if [ ${#missing[@]} -gt 0 ]; then
  has apt-get || fail "Install these, then try again:" "${missing[@]/#/  - }" \
    "With Homebrew: brew install rustup pkgconf openjdk maven postgresql@18 shellcheck rabbitmq"
  echo "Installing: ${packages[*]}"
  as_root apt-get update
  apt_install "${packages[@]}"
  # Ubuntu 22.04's own Java and PostgreSQL are too old.
  at_least "$(java_version)" $min_java || apt_install "openjdk-$min_java-jre-headless"
  if ! at_least "$(postgres_version)" $min_postgres; then
    apt_offers postgresql-18 || as_root /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
    apt_install postgresql-18
  fi
fi

if ! at_least "$(rust_version)" "$min_rust"; then
  has rustup || curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
  rustup toolchain install stable
  at_least "$(rust_version)" "$min_rust" ||
    fail "$(command -v cargo) is older than $min_rust. Put ~/.cargo/bin first in PATH, and run: rustup default stable"
fi
if [ "$purpose" = test ] && ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
  has rustup || fail "Install rustfmt and clippy, then try again."
  rustup component add rustfmt clippy
fi
