#!/usr/bin/env bash
# ./run bench compile: the CPU time to compile examples/quickstart.cpp in each mode, over the same model in a plain loop.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
torch=${LIBTORCH:-$CONDA_PREFIX}
flags=(-std=c++20 -I"$root/include" -isystem"$torch/include" -isystem"$torch/include/torch/csrc/api/include"
  -isystem"$CONDA_PREFIX/include")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

cpu_seconds() {
  local TIMEFORMAT='%U %S'
  { time "$CXX" "${flags[@]}" -c "$@" -o "$work/object.o" 2>&3; } 3>&2 2>&1 | awk '{ print $1 + $2 }'
}

# Prints the median and the range of a column of $work/rounds, over the plain file's time in the same round.
report() {
  awk -v column="$2" '{ print $column / $1, $column, $1 }' "$work/rounds" | sort -n | awk -v title="$1" '
    { ratio[NR] = $1; ours[NR] = $2; plain[NR] = $3 }
    END { m = (NR + 1) / 2; printf "%-28s %.2f (%.2f to %.2f): %.1f s over %.1f s\n", title, ratio[m], ratio[1], ratio[NR], ours[m], plain[m] }'
}

for _ in 1 2 3; do
  plain=$(cpu_seconds "$root/tests/benchmarks/plain_quickstart.cpp")
  compiled=$(cpu_seconds -DTORCHTALLY_COMPILED "$root/examples/quickstart.cpp")
  header_only=$(cpu_seconds "$root/examples/quickstart.cpp")
  echo "$plain $compiled $header_only"
done >"$work/rounds"
report "quickstart.cpp, compiled" 2
report "quickstart.cpp, header-only" 3

for source in core torch; do
  echo "src/$source.cpp, once: $(cpu_seconds -DTORCHTALLY_COMPILED "$root/src/$source.cpp") s"
done
