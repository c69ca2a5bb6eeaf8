# The formatter and linter of the report's JavaScript and CSS, for ./run lint.
name: torchtally-web-lint
channels:
  - conda-forge
dependencies:
  - biome=2.4
