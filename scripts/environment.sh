# shellcheck shell=bash
# Creates conda-forge environments on demand. Sourced by ./run, which sets $root.

# Outside the checkout, so that clones share them and a space in the checkout's path does no harm.
cache=$(realpath -ms "${TORCHTALLY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/torchtally}")

die() {
  echo "./run: $*" >&2
  exit 1
}

# Runs a command once no other process is doing so in this folder. The system frees the lock however the command ends.
exclusively_in() (
  mkdir -p "$1"
  exec 9>"$1/.lock"
  if ! flock --nonblock 9; then
    echo "Waiting for another ./run that is using $1" >&2
    flock 9
  fi
  "${@:2}"
)

# Prints the packages that an environment file lists.
packages_in() {
  sed -n '/^dependencies:/,$s/^ *- *//p' "$1" | tr -d '\r'
}

install_with_rattler() {
  local venv=$cache/rattler-0.26
  if [[ ! -e $venv/.complete ]]; then
    if ! { python3 -m venv --clear "$venv" && "$venv/bin/python" -m pip install --quiet 'py-rattler==0.26.*'; }; then
      die "could not install py-rattler. Provide micromamba, mamba or conda, or Python 3.10 or later with its venv" \
        "module (on Debian and Ubuntu: apt install python3-venv)."
    fi
    touch "$venv/.complete"
  fi
  "$venv/bin/python" "${root:?}/scripts/install_with_rattler.py" --downloads "$cache/packages" "$@"
}

# An environment cannot be moved, so it is made in place. One without the mark was interrupted, and is made again.
create_environment() {
  local prefix=$1 tool
  shift
  [[ ! -e $prefix/.complete ]] || return 0
  echo "Installing into $prefix: $*"
  rm -rf "$prefix"
  if tool=$(type -P micromamba || type -P mamba || type -P conda); then
    "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  else
    install_with_rattler "$prefix" "$@"
  fi || die "${tool:-py-rattler} could not install these from conda-forge: $*"
  touch "$prefix/.complete"
}

prefix_for() {
  echo "$cache/env-$(printf '%s\n' "$@" | cksum | cut -d' ' -f1)"
}

# Prints the prefix of an environment with these packages, creating it if need be.
environment_with() {
  local prefix
  prefix=$(prefix_for "$@")
  [[ -e $prefix/.complete ]] || exclusively_in "$cache" create_environment "$prefix" "$@" >&2
  echo "$prefix"
}

environment_from() {
  local packages
  mapfile -t packages < <(packages_in "$1")
  environment_with "${packages[@]}"
}

# As environment_from, but fails where that would install.
existing_environment_from() {
  local packages prefix
  mapfile -t packages < <(packages_in "$1")
  prefix=$(prefix_for "${packages[@]}")
  [[ -e $prefix/.complete ]] && echo "$prefix"
}

# Prints the path of clang++, installing it if need be.
clang_compiler() {
  local prefix
  prefix=$(environment_from "${root:?}/tests/fuzz/environment.yml")
  echo "$prefix/bin/clang++"
}
