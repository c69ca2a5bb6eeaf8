# Checks that the package has one version, and that a project written for any release still finds it.
# It takes VERSION, VERSION_FILE, RECIPE, and a FOLDER to work in.

cmake_minimum_required(VERSION 3.25)

# The real config file makes targets, which a script cannot. tests/consumers/ reads that one.
file(COPY "${VERSION_FILE}" DESTINATION "${FOLDER}")
file(TOUCH "${FOLDER}/torchtallyConfig.cmake")

file(GLOB releases RELATIVE "${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_LIST_DIR}/[0-9]*")
foreach(release IN LISTS releases ITEMS 0.1)
  find_package(torchtally ${release} REQUIRED CONFIG PATHS "${FOLDER}" NO_DEFAULT_PATH)
  if(NOT torchtally_VERSION STREQUAL VERSION)
    message(FATAL_ERROR "A request for ${release} found ${torchtally_VERSION}, not ${VERSION}.")
  endif()
endforeach()

file(STRINGS "${RECIPE}" line REGEX "^  version: ")
if(NOT line STREQUAL "  version: ${VERSION}")
  message(FATAL_ERROR "The conda recipe has '${line}', but version.hpp has ${VERSION}.")
endif()
