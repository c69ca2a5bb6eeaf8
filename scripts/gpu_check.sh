# shellcheck shell=bash
# ./run gpu-check, for a host with a torch wheel, but perhaps no conda, no compiler and no network.

# Copies the headers that a wheel lacks into the prefix $1. Needs the environment.
carry_headers() {
  mkdir -p "$1/include" "$1/share/cmake"
  cp -r "$CONDA_PREFIX"/include/{nlohmann,CLI} "$1/include/"
  cp -r "$CONDA_PREFIX"/share/cmake/{nlohmann_json,CLI11} "$1/share/cmake/"
}

# Builds in the folder $1, and leaves the programs in the prefix $2, with the C++ library of their compiler.
carry_programs() {
  local build=$1 carried=$2 library
  exclusively_in "$build" configure_for_null_cuda -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG" \
    -DCMAKE_SKIP_BUILD_RPATH=ON
  exclusively_in "$build" env -u CCACHE_BASEDIR cmake --build "$build" --target gpu_check finetune
  mkdir -p "$carried/bin" "$carried/lib"
  cp "$build"/bin/{gpu_check,finetune} "$carried/bin/"
  for library in libstdc++.so.6 libgcc_s.so.1; do
    cp "$(dirname "$(clang_compiler)")/../lib/$library" "$carried/lib/"
  done
  strip "$carried"/bin/* "$carried"/lib/*
}

# accelerate comes without what it depends on, which would bring torch along.
carry_transformers() {
  local download=("$(environment_with python=3.12 pip)/bin/python" -m pip download --quiet --only-binary=:all: --dest "$1")
  download+=(--platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)")
  "${download[@]}" --requirement "${root:?}/tests/gpu/carried-requirements.txt" &&
    "${download[@]}" --no-deps 'accelerate==1.*' &&
    rm -f "$1"/hf_xet-*.whl # It only downloads.
}

mib_in() { du -sm --apparent-size "$1" | cut -f1; }

# Leaves all that the host needs in $1/carried. Needs the environment.
pack_for_gpu_check() {
  local carried=$1/carried venv
  local most_mib=56 # With the checkout, it stays under 64 MiB.
  (($# == 1)) || die "gpu-check: --pack takes no other argument, got '$2'"
  rm -rf "$carried"
  carry_headers "$carried"
  carry_programs "$1/pack" "$carried"
  venv=$(pypi_environment 3.12 "${root:?}/tests/consumers/torch-oldest.txt")
  cp "$venv"/lib/python*/site-packages/torch/version.py "$carried/torch-version.py"
  if ! carry_transformers "$carried/wheels" || (($(mib_in "$carried") > most_mib)); then
    rm -rf "$carried/wheels"
    echo "transformers is not carried, as it did not download or does not fit. The host's own will serve, if it has one."
  fi
  echo "Copy the checkout, with $carried ($(mib_in "$carried") MiB), to the GPU host, and run ./run gpu-check there."
}

torch_version_in() { grep -s '^__version__' "$1"; }

# The carried programs serve if they were built against this LibTorch. $1 is the folder for all that is made.
gpu_check() {
  local folder=$1 carried=$1/carried torch=${LIBTORCH:-} argument arguments=() must_build=false
  local runner=(python3 -B "${root:?}/tests/gpu/runner/main.py" --results "$folder/results" --wheels "$carried/wheels")
  command -v python3 >/dev/null || die "gpu-check: it needs python3"
  for argument in "${@:2}"; do
    if [[ $argument == --build ]]; then must_build=true; else arguments+=("$argument"); fi
    [[ $argument != --help && $argument != -h ]] || exec "${runner[@]}" --help
  done
  "${runner[@]}" "${arguments[@]}" # With no programs, it only checks the arguments.
  [[ -n $torch ]] || torch=$(python3 -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)' 2>/dev/null) ||
    die "gpu-check: python3 has no torch; install the wheel, or set LIBTORCH"
  if ! $must_build && [[ -e $carried/torch-version.py ]]; then
    if [[ $(torch_version_in "$torch/version.py") == "$(torch_version_in "$carried/torch-version.py")" ]]; then
      [[ -x $carried/bin/gpu_check ]] || chmod +x "$carried"/bin/* # Some ways of copying lose the mode.
      exec "${runner[@]}" --programs "$carried/bin" --libraries "$carried/lib:$torch/lib:$torch/../nvidia/cu13/lib" \
        "${arguments[@]}"
    fi
    echo "gpu-check: the carried programs are for another LibTorch than $torch, so they are built here."
  fi
  cmake -S "$root/tests/gpu" -B "$folder/build" -DCMAKE_BUILD_TYPE=Release "-DCMAKE_PREFIX_PATH=$torch;$carried" ||
    die "gpu-check: CMake failed. If it lacks nlohmann_json, run ./run gpu-check --pack on a machine with a network."
  cmake --build "$folder/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  exec "${runner[@]}" --programs "$folder/build/bin" "${arguments[@]}"
}
