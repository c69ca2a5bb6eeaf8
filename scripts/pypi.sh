# shellcheck shell=bash
# Creates Python environments from PyPI on demand. Sourced by ./run, after environment.sh.

create_pypi_environment() {
  local prefix=$1 python=$2 requirements=$3
  [[ ! -e $prefix/.complete ]] || return 0
  echo "Installing into $prefix: $requirements"
  "$python" -m venv --clear --without-pip "$prefix"
  "$python" -m pip --python "$prefix/bin/python" install --quiet --no-compile --requirement "$requirements" ||
    die "pip could not install $requirements"
  touch "$prefix/.complete"
}

# Prints the prefix of a virtual environment of Python $1 with the requirements file $2, creating it if need be.
pypi_environment() {
  local python prefix
  python=$(environment_with "python=$1" pip)/bin/python
  prefix=${cache:?}/venv-$1-$(cksum <"$2" | cut -d' ' -f1)
  # A lock of its own, so that other environments are made during a long download.
  [[ -e $prefix/.complete ]] || exclusively_in "$prefix-lock" create_pypi_environment "$prefix" "$python" "$2" >&2
  echo "$prefix"
}
