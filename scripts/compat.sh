# shellcheck shell=bash
# ./run compat [PART...]: torchtally as other projects get it. Sourced by ./run, which sets $root.

# Shows what a command printed only if it fails.
quietly() {
  "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && die "compat: failed: $*"; }
}

# Builds and runs tests/consumers with these CMake arguments.
consume() {
  local title=$1 folder
  folder=$(mktemp -d "$work/consumer.XXX")
  quietly cmake -S "$clone/tests/consumers" -B "$folder" -G Ninja -DCMAKE_DISABLE_FIND_PACKAGE_Catch2=ON "${@:2}"
  quietly cmake --build "$folder"
  quietly "$folder/consumer"
  quietly "$folder/consumer_compiled"
  echo "ok: $title, header-only and compiled"
}

# Checks that configuring the consumer fails with these words.
refused() {
  ! cmake -S "$clone/tests/consumers" -B "$(mktemp -d "$work/refused.XXX")" -G Ninja "${@:2}" >"$work/log" 2>&1 ||
    die "compat: expected an error with '$1', got none"
  tr -s ' \n' ' ' <"$work/log" | grep -qF "$1" || die "compat: expected '$1', got: $(<"$work/log")"
  echo "ok: explains that it $1"
}

compat_routes() {
  local made="$work/the build"
  quietly cmake -S "$clone" -B "$made" -G Ninja -DBUILD_TESTING=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Catch2=ON
  quietly cmake --install "$made" --prefix "$work/first place"
  mv "$work/first place" "$work/second place"
  # The project's own tests compile both modes with g++.
  CXX=$(clang_compiler) consume "find_package after a move, with LibTorch and clang" -DROUTE=package -DWITH_TORCH=ON \
    "-DCMAKE_PREFIX_PATH=$work/second place"

  # With nothing to build, the archive holds the library alone.
  quietly cmake "$made" -DTORCHTALLY_BUILD_EXAMPLES=OFF -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON
  quietly cpack --config "$made/CPackConfig.cmake" -B "$work/archive"
  tar -xzf "$work"/archive/torchtally-*.tar.gz -C "$work/archive" --strip-components=1
  CXX=$(clang_compiler) consume "a CPack archive, with clang" -DROUTE=package "-DCMAKE_PREFIX_PATH=$work/archive"
  CXX=$(clang_compiler) consume "FetchContent from a git URL, with clang" -DROUTE=fetch "-DSOURCE=$clone" -DBUILD_TESTING=ON
  CXX=$(clang_compiler) consume "add_subdirectory, with clang, no optional component and no call that only Linux has" -DROUTE=subdirectory \
    "-DSOURCE=$clone" -DCMAKE_DISABLE_FIND_PACKAGE_{yaml-cpp,CURL,MPI}=ON -DCMAKE_CXX_FLAGS=-U__linux__

  refused "needs fmt 9" -DROUTE=subdirectory "-DSOURCE=$clone" -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON
  refused "needs nlohmann_json" -DROUTE=package "-DCMAKE_PREFIX_PATH=$work/archive" -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON
  refused "needs MPI" -DROUTE=package "-DCMAKE_PREFIX_PATH=$work/archive" -DALSO=mpi -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
}

compat_conda() {
  quietly env -u CXX -u CMAKE_PREFIX_PATH "$(environment_with rattler-build)/bin/rattler-build" build --channel conda-forge \
    --recipe "$clone/cmake/conda/recipe.yaml" --output-dir "$(dirname "$work")/conda"
  echo "ok: a conda package"
}

# The wheel of requirements file $1 and the compiler $2, with no library of conda's but nlohmann_json's headers.
with_wheel() {
  local venv torch
  venv=$(pypi_environment 3.12 "$clone/tests/consumers/$1")
  torch=$(echo "$venv"/lib/python*/site-packages/torch)
  carry_headers "$work/carried"
  CXX=$2 CMAKE_PREFIX_PATH=$torch:$work/carried consume "$(basename "$torch"-*.dist-info .dist-info), $("$2" --version | head -1)" \
    -DROUTE=subdirectory "-DSOURCE=$clone" -DWITH_TORCH=ON -DWITH_EVERYTHING=ON "-DCMAKE_IGNORE_PREFIX_PATH=$CONDA_PREFIX" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{yaml-cpp,CURL,MPI}=ON "${@:3}"
  if grep -qs link_nccl "$work"/consumer.*/build.ninja; then echo "ok: NCCL compiles and links"; fi
}

compat_oldest() { with_wheel torch-oldest.txt "$(environment_with gxx=12)/bin/g++"; }

compat_newest() {
  with_wheel torch-newest.txt "$(clang_compiler)" \
    -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
}

# Compiles each header named on standard input alone, with these flags.
each_compiles_alone() {
  local torch=${LIBTORCH:-$CONDA_PREFIX}
  xargs -0 -P"$CMAKE_BUILD_PARALLEL_LEVEL" -I{} "$(clang_compiler)" \
    -std=c++20 -Wall -Wextra -Werror -fsyntax-only -I"$clone/include" -isystem"$torch/include" "$@" \
    -isystem"$torch/include/torch/csrc/api/include" -isystem"$CONDA_PREFIX/include" -include {} -x c++ /dev/null
}

# Those that need Gloo's or CUDA's headers are compiled alone whenever their component is linked.
compat_headers() {
  local headers=("$clone/include" -name '*.hpp' ! -name gloo.hpp ! -name nccl.hpp)
  find "${headers[@]}" -print0 | each_compiles_alone -DTORCHTALLY_COMPILED
  echo "ok: every header compiles alone in compiled mode"
  find "${headers[@]}" ! -path "$clone/include/*/detail/*" -print0 | each_compiles_alone
  echo "ok: every public header compiles alone header-only"
}

# Only downloads the wheel that oldest and cuda use.
compat_wheel() {
  pypi_environment 3.12 "${root:?}/tests/consumers/torch-oldest.txt" >/dev/null
  echo "ok: the oldest wheel is installed"
}

# Prepares the build of tests/cuda in the folder $build. Further arguments go to CMake.
configure_for_null_cuda() {
  local venv libraries
  venv=$(pypi_environment 3.12 "${root:?}/tests/consumers/torch-oldest.txt")
  libraries=$(environment_from "$root/tests/cuda/environment.yml")
  CXX=$(clang_compiler) CXXFLAGS='' project=$root/tests/cuda configure "-DCMAKE_IGNORE_PREFIX_PATH=$CONDA_PREFIX" \
    "-DCMAKE_PREFIX_PATH=$(echo "$venv"/lib/python*/site-packages/torch);$libraries" "$@"
}

# The CUDA wheel on a stand-in for the GPU. It builds the working tree itself, in a folder that stays.
compat_cuda() {
  local build=${build:?}-cuda
  exclusively_in "$build" configure_for_null_cuda
  # A header that clang has precompiled names its checkout, so ccache must not give it to another.
  exclusively_in "$build" env -u CCACHE_BASEDIR cmake --build "$build"
  ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$CMAKE_BUILD_PARALLEL_LEVEL"
}

compat() {
  local part parts=("$@")
  (($# > 0)) || parts=(routes conda oldest newest headers cuda)
  for part in "${parts[@]}"; do
    declare -F "compat_$part" >/dev/null || die "compat: expected routes, conda, oldest, newest, headers, cuda or wheel, got '$part'"
  done
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  work="$scratch/a path with spaces"
  clone="$work/torchtally"
  mkdir -p "$clone"
  git -C "${root:?}" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c 2>/dev/null | tar -C "$clone" -x
  git -C "$clone" init --quiet --initial-branch=main
  git -C "$clone" add --all
  git -C "$clone" -c user.name=compat -c user.email= commit --quiet --message "The working tree"
  for part in "${parts[@]}"; do "compat_$part"; done
}
