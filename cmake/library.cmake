# libgleaner.so, the one runtime for linking and for preloading.

file(GLOB_RECURSE gleaner_platform_sources CONFIGURE_DEPENDS platform/*.cpp)
file(GLOB_RECURSE gleaner_sources CONFIGURE_DEPENDS runtime/*.cpp collectors/*.cpp inspect/*.cpp libgc/*.cpp entry/*.cpp)

# An archive, so that unit tests and the command can link just the parts that they use.
add_library(gleaner_platform STATIC ${gleaner_platform_sources} ${GLEANER_JEMALLOC_OBJECT})
target_link_libraries(gleaner_platform PUBLIC gleaner_headers gleaner_libunwind)
target_link_options(gleaner_platform INTERFACE ${GLEANER_JEMALLOC_LINK_OPTIONS})

# The option table and its parser, for the command and the tests.
file(GLOB gleaner_option_sources CONFIGURE_DEPENDS runtime/base/option_*.cpp)
list(REMOVE_ITEM gleaner_sources ${gleaner_option_sources})
add_library(gleaner_options STATIC ${gleaner_option_sources})
target_link_libraries(gleaner_options PUBLIC gleaner_headers)

# A square root is then one instruction, so that the library needs no libm.
set_source_files_properties(collectors/policy/heap_sizer.cpp collectors/policy/young_sizer.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-math-errno)

foreach(part gleaner_platform gleaner_options)
  target_compile_options(${part} PRIVATE $<TARGET_PROPERTY:gleaner_freestanding,INTERFACE_COMPILE_OPTIONS>)
endforeach()

add_library(gleaner SHARED ${gleaner_sources})
add_library(gleaner::gleaner ALIAS gleaner)
target_link_libraries(gleaner PRIVATE gleaner_freestanding gleaner_options gleaner_platform)
target_include_directories(gleaner PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(gleaner INTERFACE cxx_std_17)
# A program that only calls malloc names none of our own symbols, and --as-needed could drop the library.
target_link_options(gleaner INTERFACE
                    "LINKER:--push-state,--no-as-needed,$<TARGET_LINKER_FILE:gleaner::gleaner>,--pop-state")
# The installed package adds these when it is found, so they stay out of the exported target.
include(${CMAKE_CURRENT_LIST_DIR}/loop_flags.cmake)
add_library(gleaner_loop_flags INTERFACE)
gleaner_add_loop_flags(gleaner_loop_flags)
target_link_libraries(gleaner INTERFACE $<BUILD_INTERFACE:gleaner_loop_flags>)
# The C driver links, and nothing adds libstdc++ behind it.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(gleaner PROPERTIES LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${GLEANER_LIB_DIR})

# Programs have the allocation path compiled in. Raise this at any change to include/gleaner that one which was built
# earlier would not survive. It is in the file's name and in the symbols' version, so the loader refuses a mismatch.
set(GLEANER_ABI 1)
configure_file(cmake/symbols.map.in symbols.map @ONLY)
target_link_options(gleaner PRIVATE LINKER:--version-script,${PROJECT_BINARY_DIR}/symbols.map)
set_target_properties(gleaner PROPERTIES SOVERSION ${GLEANER_ABI} LINK_DEPENDS ${PROJECT_BINARY_DIR}/symbols.map)
