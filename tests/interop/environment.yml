# The Python peers that ./run interop compares against.
name: torchtally-interop
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu*
  - transformers=5.9
  - lightning=2
  - accelerate=1
  - pandas=2
  - psutil=7
  - scikit-learn=1
  - pytest=9
