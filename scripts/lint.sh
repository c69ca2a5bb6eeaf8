# shellcheck shell=bash
# ./run lint. Sourced by ./run, which sets $root and $build.

# Runs a linter on those of $files that match a pattern. A failure is noted, so that one run shows every finding.
lint_matching() {
  local name=$1 pattern=$2 file matching=()
  shift 2
  for file in "${files[@]}"; do
    if [[ $file =~ $pattern ]]; then matching+=("$file"); fi
  done
  ((${#matching[@]} > 0)) || return 0
  echo "$name: ${#matching[@]} files"
  "$@" "${matching[@]}" || failed+=("$name")
}

# Clang cannot read GCC's precompiled headers. Without them, a file also has to include what it uses.
write_compile_commands() {
  configure -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON && cmake --build "$build" --target build.ninja
}

# Parsing the headers is most of the work, so small programs are checked as one file, each in a namespace of its own.
join_programs() {
  local file
  grep -h '^#include' "$@"
  echo '#pragma clang diagnostic ignored "-Wreturn-type"' # In a namespace, main() is an ordinary function.
  for file; do
    echo "namespace program_${file//[^a-z0-9]/_} {"
    echo "#include \"${root:?}/$file\"  // NOLINT(bugprone-suspicious-include)"
    echo "}"
  done
}

# The files of one program can be joined as they are.
join_sources() {
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' "${@/#/$root/}"
}

write_compile_commands_for_null_cuda() {
  configure_for_null_cuda -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON && cmake --build "$build" --target build.ninja
}

# The files of tests/cuda need the CUDA wheel's headers, so they have a build of their own.
tidy_on_null_cuda() {
  local build=${build:?}-lint-cuda checked=("$@")
  mkdir -p "$build"
  if ! exclusively_in "$build" write_compile_commands_for_null_cuda >"$build/configure.log" 2>&1; then
    cat "$build/configure.log" >&2
    return 1
  fi
  if [[ -n $whole_tree ]]; then
    checked=("$build"/CMakeFiles/cuda_tests.dir/Unity/*.cxx "$build"/null/CMakeFiles/null_cuda.dir/Unity/*.cxx)
  fi
  printf '%s\0' "${checked[@]}" | xargs -0 -n1 -P"$CMAKE_BUILD_PARALLEL_LEVEL" "$linters/clang-tidy" --quiet -p "$build"
}

tidy() {
  local build=${build:?}-lint
  mkdir -p "$build"
  if ! exclusively_in "$build" write_compile_commands >"$build/configure.log" 2>&1; then
    cat "$build/configure.log" >&2
    return 1
  fi
  # The bodies are read once, in src/. A header has no command of its own, and borrows one that may lack these folders.
  local torch=${LIBTORCH:-$CONDA_PREFIX}
  local flags=(-DTORCHTALLY_COMPILED "-I${root:?}/include" "-I$root/tests" "-I$root/examples/finetune" "-I$build/tests/generated"
    "-isystem$CONDA_PREFIX/include" "-isystem$torch/include" "-isystem$torch/include/torch/csrc/api/include"
    "-isystem$build/torchtally_gloo" -DUSE_DISTRIBUTED -DUSE_C10D_GLOO "-I$root/tests/shared_libraries")
  local file checked=() programs=() finetune=() gpu=()
  for file; do
    [[ -z $whole_tree || $file != tests/*_test.cpp ]] || continue
    [[ $file != tests/cuda/* ]] || continue
    [[ $file != tests/released/*/* ]] || continue # They are never edited, whatever a newer check may find.
    if [[ $file =~ (gloo|nccl)\.[ch]pp$ ]] && ! grep -q "link_${BASH_REMATCH[1]}" "$build/compile_commands.json"; then
      echo "clang-tidy: skipped $file, as that component was not found"
      continue
    fi
    case ${whole_tree:+$file} in
      examples/finetune/*) finetune+=("$file") ;;
      tests/gpu/*) gpu+=("$file") ;;
      *nccl.cpp | tests/torch/without_torch.cpp) checked+=("$file") ;;
      examples/* | cmake/* | tests/benchmarks/* | tests/consumers/* | tests/groups/* | tests/interop/* | \
        tests/misuse/* | tests/report/* | tests/torch/* | tests/shared_libraries/training_library.cpp) programs+=("$file") ;;
      *) checked+=("$file") ;;
    esac
  done
  if [[ -n $whole_tree ]]; then
    mkdir -p "$build/programs"
    join_programs "${programs[@]}" >"$build/programs/all.cpp"
    join_sources "${finetune[@]}" >"$build/programs/finetune.cpp"
    join_sources "${gpu[@]}" >"$build/programs/gpu.cpp"
    printf '%s\n' "InheritParentConfig: true" "Checks: -misc-use-internal-linkage,-readability-duplicate-include" \
      >"$build/programs/.clang-tidy"
    # A suite's tests are one file too, as they are when compiled. The longest go first.
    checked=("$build"/programs/*.cpp "$build"/tests/*/CMakeFiles/*_tests.dir/Unity/*.cxx "${checked[@]}")
  fi
  ((${#checked[@]} > 0)) || return 0
  printf '%s\0' "${checked[@]}" | xargs -0 -n1 -P"$CMAKE_BUILD_PARALLEL_LEVEL" \
    "$linters/clang-tidy" --quiet -p "$build" "${flags[@]/#/--extra-arg=}"
}

check_types() {
  local file typed=()
  for file; do
    [[ $file == tests/* ]] || typed+=("$file")
  done
  ((${#typed[@]} == 0)) || "$linters/mypy" "${typed[@]}"
}

check_web_assets() {
  local biome
  biome=$(environment_from "$root/.ci/biome.yml")/bin/biome
  "$biome" check --error-on-warnings "$@" && "$root/scripts/embed_assets.sh" --check
}

lint() {
  local linters file files=() failed=() tidied='\.[ch]pp$' whole_tree=
  linters=$(environment_from "$root/.ci/environment.yml")/bin
  for file; do
    [[ -f $file ]] || die "lint: no such file: $file"
    files+=("$(realpath --relative-to="$root" "$file")")
  done
  cd "$root" || return
  if (($# == 0)); then
    whole_tree=yes
    tidied='\.cpp$' # Headers are checked through the files that include them.
    while IFS= read -r -d '' file; do
      if [[ -f $file ]]; then files+=("$file"); fi
    done < <(git ls-files -z --cached --others --exclude-standard)
    ((${#files[@]} > 0)) || die "lint: outside a git checkout, name the files"
  fi

  lint_matching clang-format '\.[chi]pp$' "$linters/clang-format" --dry-run --Werror
  lint_matching "ruff check" '\.py$' "$linters/ruff" check --quiet
  lint_matching "ruff format" '\.py$' "$linters/ruff" format --quiet --diff
  lint_matching mypy '\.py$' check_types
  lint_matching shellcheck '(^|/)run$|\.sh$' "$linters/shellcheck" --external-sources
  lint_matching biome '\.(js|css)$' check_web_assets
  lint_matching clang-tidy "$tidied" tidy
  lint_matching "clang-tidy with CUDA's headers" "^tests/cuda/.*$tidied" tidy_on_null_cuda
  ((${#failed[@]} == 0)) || die "lint: findings by ${failed[*]}"
}
