# clang with its sanitizers and libFuzzer, for ./run sanitize, fuzz and compat.
name: torchtally-fuzz
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22
