# Writes a stub for each function of NVIDIA's that these libraries call. A stub counts its call and reports success. It
# is weak, so a function that the stand-in defines takes its place.
function(write_stubs file)
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --undefined-only ${ARGN} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " (__cuda|cuda|cu|cublas|cudnn|nccl)[A-Z][A-Za-z0-9_]*" names "${symbols}")
  list(TRANSFORM names STRIP)
  list(REMOVE_DUPLICATES names)
  # These return no status, and NVIDIA's own need no GPU.
  list(FILTER names EXCLUDE REGEX "^(cuda|cublas|cudnn|nccl).*(Version|ErrorString|ErrorName)$")
  list(TRANSFORM names REPLACE "(.+)" "[[gnu::weak]] int \\1() { return null_cuda_stub(\"\\1\")@end@ }")
  list(JOIN names "\n" stubs)
  string(REPLACE "@end@" ";" stubs "${stubs}")
  file(CONFIGURE OUTPUT "${file}" CONTENT "extern \"C\" {\nint null_cuda_stub(const char* name);\n@stubs@\n}\n" @ONLY)
endfunction()
