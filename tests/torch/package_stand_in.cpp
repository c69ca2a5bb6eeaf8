// Stands in for the shared library of an AOTInductor package, whose entry point has this name.

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int AOTInductorModelContainerRun(void (*model)()) {
  model();
  return 0;
}
