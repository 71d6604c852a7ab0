# The private jemalloc: one object, GLEANER_JEMALLOC_OBJECT, made from the system's shared library.

find_library(GLEANER_JEMALLOC_LIBRARY jemalloc REQUIRED)
find_path(GLEANER_JEMALLOC_INCLUDE jemalloc/jemalloc.h REQUIRED)

set(GLEANER_JEMALLOC_OBJECT ${PROJECT_BINARY_DIR}/jemalloc_image.o)
add_custom_command(
  OUTPUT ${GLEANER_JEMALLOC_OBJECT}
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=${GLEANER_JEMALLOC_LIBRARY} -DREADELF=${CMAKE_READELF} -DOUTPUT=jemalloc_image.s
          -P ${CMAKE_CURRENT_LIST_DIR}/isolate_jemalloc.cmake
  COMMAND ${CMAKE_C_COMPILER} -c jemalloc_image.s -o ${GLEANER_JEMALLOC_OBJECT}
  DEPENDS ${GLEANER_JEMALLOC_LIBRARY} ${CMAKE_CURRENT_LIST_DIR}/isolate_jemalloc.cmake
  COMMENT "Making a private copy of jemalloc"
  VERBATIM)
set_source_files_properties(platform/arena.cpp PROPERTIES INCLUDE_DIRECTORIES ${GLEANER_JEMALLOC_INCLUDE})

# gold and mold, which an including project may have chosen, cannot add a script to their own layout.
set(GLEANER_JEMALLOC_LINK_OPTIONS -fuse-ld=bfd LINKER:-T,${CMAKE_CURRENT_LIST_DIR}/jemalloc.ld)
