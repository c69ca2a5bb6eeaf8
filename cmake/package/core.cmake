# torchtally::core, with the one fmt that all of torchtally uses.
#
# LibTorch's wheels and archives have fmt's headers among their own, where they hide any other version's, and have no
# library for them. With such a LibTorch that copy is used, header-only, also by the files that need no LibTorch.

find_package(Threads REQUIRED)
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 QUIET)
endif()

# In a conda environment, the headers beside LibTorch's are those of an ordinary fmt package.
if(TORCH_INSTALL_PREFIX AND EXISTS "${TORCH_INSTALL_PREFIX}/include/fmt/format.h"
   AND NOT EXISTS "${TORCH_INSTALL_PREFIX}/lib/cmake/fmt")
  set(torchtally_fmt SYSTEM_INCLUDE "${TORCH_INSTALL_PREFIX}/include" DEFINE FMT_HEADER_ONLY=1)
else()
  if(NOT TARGET fmt::fmt)
    find_package(fmt 9 QUIET)
  endif()
  set(torchtally_fmt fmt::fmt)
endif()

# glibc has iconv, and os/iconv.hpp then calls it whichever <iconv.h> is on the include path. FindIconv could settle on
# a conda environment's libiconv, so it is asked only on other systems.
include(CheckCXXSymbolExists)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_QUIET ON)
check_cxx_symbol_exists(__GLIBC__ cstdlib TORCHTALLY_HAS_GLIBC)
cmake_pop_check_state()
set(torchtally_iconv "")
if(NOT TORCHTALLY_HAS_GLIBC)
  if(NOT TARGET Iconv::Iconv)
    find_package(Iconv QUIET)
  endif()
  set(torchtally_iconv Iconv::Iconv)
endif()

string(CONCAT torchtally_ways "from apt or conda-forge, and add its prefix to CMAKE_PREFIX_PATH if CMake does not find "
  "it; or fetch it with FetchContent before torchtally")
unset(torchtally_lacks_core)
if(NOT TARGET nlohmann_json::nlohmann_json)
  set(torchtally_lacks_core "nlohmann_json 3.11 or later: install nlohmann-json3-dev or nlohmann_json ${torchtally_ways}")
elseif(torchtally_fmt STREQUAL "fmt::fmt" AND NOT TARGET fmt::fmt)
  set(torchtally_lacks_core "fmt 9 or later: install libfmt-dev or fmt ${torchtally_ways}")
elseif(NOT TORCHTALLY_HAS_GLIBC AND NOT TARGET Iconv::Iconv)
  set(torchtally_lacks_core "iconv, which this C library lacks: install libiconv, and add its prefix to CMAKE_PREFIX_PATH")
else()
  torchtally_add_library(core LINK nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS} ${torchtally_iconv}
    ${torchtally_fmt})
endif()
