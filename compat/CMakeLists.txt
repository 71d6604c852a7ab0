# libgc.so.1: the binary interface of Boehm's collector, on the one runtime. It has a folder of its own, so that only
# programs that are pointed there load it.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gleaner_libgc SHARED ${sources})
target_link_libraries(gleaner_libgc PRIVATE gleaner gleaner_freestanding gleaner_options gleaner_platform)
target_link_options(gleaner_libgc PRIVATE LINKER:-soname,libgc.so.1,-Bsymbolic-functions,--no-undefined)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
# The one file, with no libgc.so beside it: programs are linked against Boehm's.
set_target_properties(
  gleaner_libgc
  PROPERTIES OUTPUT_NAME gc SUFFIX .so.1 NO_SONAME ON LINKER_LANGUAGE C UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
             LIBRARY_OUTPUT_DIRECTORY ${GLEANER_LIB_DIR}/gleaner BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)
install(TARGETS gleaner_libgc LIBRARY DESTINATION lib/gleaner)
