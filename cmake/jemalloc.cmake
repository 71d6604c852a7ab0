# The private jemalloc: one object, GLEANER_JEMALLOC_OBJECT, made from the system's position-independent archive.

find_library(GLEANER_JEMALLOC_ARCHIVE libjemalloc_pic.a REQUIRED)
find_path(GLEANER_JEMALLOC_INCLUDE jemalloc/jemalloc.h REQUIRED)

add_executable(gleaner_share_tls cmake/share_tls.cpp)

set(GLEANER_JEMALLOC_OBJECT ${PROJECT_BINARY_DIR}/jemalloc/private.o)
add_custom_command(
  OUTPUT ${GLEANER_JEMALLOC_OBJECT}
  COMMAND ${CMAKE_COMMAND} -DARCHIVE=${GLEANER_JEMALLOC_ARCHIVE} -DOUTPUT=${GLEANER_JEMALLOC_OBJECT}
          -DSHARE_TLS=$<TARGET_FILE:gleaner_share_tls>
          -P ${CMAKE_CURRENT_LIST_DIR}/isolate_jemalloc.cmake
  DEPENDS ${GLEANER_JEMALLOC_ARCHIVE} gleaner_share_tls ${CMAKE_CURRENT_LIST_DIR}/isolate_jemalloc.cmake
  COMMENT "Making a private copy of jemalloc"
  VERBATIM)
set_source_files_properties(platform/arena.cpp PROPERTIES INCLUDE_DIRECTORIES ${GLEANER_JEMALLOC_INCLUDE})
