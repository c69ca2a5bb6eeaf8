# For ./run compat cuda. It is apart from the project's environment, whose headers of another LibTorch could get mixed in.
name: torchtally-cuda
channels:
  - conda-forge
dependencies:
  - nlohmann_json=3.12
  - cli11=2
  - catch2=3
  - cuda-crt-dev_linux-64=13.0
  - cuda-cccl_linux-64=13.0
