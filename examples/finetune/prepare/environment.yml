# What ./run finetune needs to download, tokenize and export. Keep each line as tests/interop/environment.yml has it.
name: torchtally-finetune
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu*
  - transformers=5.9
