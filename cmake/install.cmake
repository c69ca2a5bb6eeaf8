# The installed package holds the same scripts that make the targets here. So it names no path of this build, and finds
# its dependencies on the machine that uses it.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/torchtally")
configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/torchtallyConfig.cmake.in" torchtallyConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(torchtallyConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)
install(DIRECTORY "${CMAKE_CURRENT_LIST_DIR}/package/" DESTINATION "${package_dir}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/src" DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/torchtallyConfig.cmake" "${PROJECT_BINARY_DIR}/torchtallyConfigVersion.cmake"
  DESTINATION "${package_dir}")
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION "${CMAKE_INSTALL_DATADIR}/licenses/torchtally")
if(TARGET torchtally_command)
  install(TARGETS torchtally_command OPTIONAL)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "torchtally-${PROJECT_VERSION}")
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/build[^/]*/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
