# What makes the reference, for ./run docs.
name: torchtally-reference
channels:
  - conda-forge
dependencies:
  - doxygen=1.18.0
