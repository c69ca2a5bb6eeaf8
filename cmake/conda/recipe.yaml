# rattler-build build --recipe cmake/conda/recipe.yaml
package:
  name: torchtally
  version: 0.2.0

source:
  path: ../..

build:
  script:
    - cmake -B build -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX" -DBUILD_TESTING=OFF
      -DTORCHTALLY_BUILD_EXAMPLES=OFF -DTORCHTALLY_WITH_TORCH=OFF
    - cmake --build build --target install

requirements:
  build:
    - cxx-compiler
    - cmake
    - ninja
  host:
    - cli11
    - fmt
    - libcurl
    - nlohmann_json
  # LibTorch is the user's to choose.
  run:
    - fmt
    - nlohmann_json

tests:
  - files:
      source:
        - tests/consumers/
    requirements:
      run:
        - cxx-compiler
        - cmake
        - ninja
    script:
      - torchtally --version
      - cmake -S tests/consumers -B consumer -G Ninja -DROUTE=package
      - cmake --build consumer
      - consumer/consumer
      - consumer/consumer_compiled

about:
  summary: Training callbacks for LibTorch, in header-only C++20
  license: Apache-2.0
  license_file: LICENSE
