# Compiler settings for everything in this project. None of them reaches a project that includes this one.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

add_compile_options(-Wall -Wextra $<$<BOOL:${GLEANER_WERROR}>:-Werror>)
# An including project often has no build type, and an unoptimised collector is of no use to it.
if(NOT CMAKE_BUILD_TYPE MATCHES "^(Debug|Release|RelWithDebInfo)$")
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O3>)
  add_compile_definitions($<$<NOT:$<CONFIG:Debug>>:NDEBUG>)
endif()

# The build tree has the shape of an installed prefix, so the command finds its files in the same way in both.
set(GLEANER_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(GLEANER_LIB_DIR ${PROJECT_BINARY_DIR}/lib)

# For code that includes the runtime's private headers.
add_library(gleaner_headers INTERFACE)
target_include_directories(gleaner_headers INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(gleaner_headers INTERFACE GLEANER_VERSION="${PROJECT_VERSION}"
                                                     $<$<BOOL:${GLEANER_CHECKS}>:GLEANER_CHECKS=2>)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(_dl_find_object dlfcn.h GLEANER_HAS_FIND_OBJECT)
if(NOT GLEANER_HAS_FIND_OBJECT)
  target_compile_options(gleaner_headers
                         INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-include${PROJECT_SOURCE_DIR}/platform/newer_glibc.hpp>")
endif()

# For code that is loaded into other people's programs. The runtime reads all of a process's memory and replaces
# malloc, so an including project's sanitizers and link-time optimisation stay out of it.
add_library(gleaner_freestanding INTERFACE)
target_link_libraries(gleaner_freestanding INTERFACE gleaner_headers)
target_compile_options(
  gleaner_freestanding
  INTERFACE -mprfchw -fPIC -fvisibility=hidden -fno-plt -ftls-model=initial-exec -fasynchronous-unwind-tables
            -ffunction-sections -fdata-sections -fno-sanitize=all -fno-lto -U_FORTIFY_SOURCE
            "$<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden;-fno-exceptions;-fno-rtti;-fno-threadsafe-statics>")
# No -Bsymbolic: where another allocator wins the process's malloc, our own references must follow it too.
target_link_options(gleaner_freestanding INTERFACE -fno-sanitize=all
                    LINKER:-z,now,-z,relro,-z,nodelete,-z,noexecstack,--as-needed,--gc-sections,-O1,--hash-style=gnu)
# Optimised even for debugging: otherwise string_view keeps range checks that call into libstdc++, and a program's
# debug build would get a collector many times slower.
target_compile_options(gleaner_freestanding INTERFACE $<$<CONFIG:Debug>:-O2>)
