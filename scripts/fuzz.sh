# shellcheck shell=bash
# ./run fuzz [SECONDS [TARGET...]]. Sourced by ./run, which sets $root and $build.

fuzz() {
  local seconds=${1:-300} seeds=${root:?}/tests/fuzz/seeds targets=("${@:2}") target failed=()
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "fuzz: expected a number of seconds, got '$seconds'"
  ((${#targets[@]} > 0)) || mapfile -t targets < <(ls "$seeds")
  for target in "${targets[@]}"; do
    [[ -d $seeds/$target ]] || die "fuzz: expected the name of a folder in $seeds, got '$target'"
  done

  CXX=$(clang_compiler)
  export CXX
  build=${build:?}-fuzz
  cmake_arguments+=(-DTORCHTALLY_WITH_TORCH=OFF "-DTORCHTALLY_SANITIZE=address,undefined" -DTORCHTALLY_LIBFUZZER=ON)
  build_targets fuzz_targets

  if [[ -z ${TMPDIR:-} && -w /dev/shm ]]; then export TMPDIR=/dev/shm; fi # Most targets write their input to a file.
  for target in "${targets[@]}"; do
    mkdir -p "$build/corpus/$target"
    if FUZZ_TARGET=$target "$build/tests/bin/fuzz_targets" "$build/corpus/$target" "$seeds/$target" \
      -dict="$root/tests/fuzz/words.dict" -max_total_time=$(((seconds - 1) / ${#targets[@]} + 1)) -timeout=20 \
      -close_fd_mask=2 -artifact_prefix="$build/$target-" >"$build/$target.log" 2>&1; then
      echo "$target: $(grep '^Done' "$build/$target.log")"
    else
      echo "$target: FAILED; see $build/$target.log"
      failed+=("$target")
    fi
  done
  ((${#failed[@]} == 0)) ||
    die "fuzz: findings in ${failed[*]}. Repeat one with FUZZ_TARGET=NAME $build/tests/bin/fuzz_targets FILE"
}
