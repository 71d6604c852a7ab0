# Defines gleaner_libunwind: a private copy of libunwind's unw_getcontext, and nothing else of that library.
#
# The shared library exports _Unwind_*, which would displace libgcc's in the program, and its walker keeps a pipe open.
# The static one is not position-independent, apart from this member, which is written in assembly.

find_path(GLEANER_LIBUNWIND_INCLUDE_DIR libunwind-x86_64.h REQUIRED)
find_library(GLEANER_LIBUNWIND_ARCHIVE libunwind.a REQUIRED)

set(libunwind_dir "${CMAKE_CURRENT_BINARY_DIR}/libunwind")
set(libunwind_copy "${libunwind_dir}/libgleaner_unwind.a")
if("${GLEANER_LIBUNWIND_ARCHIVE}" IS_NEWER_THAN "${libunwind_copy}")
  file(MAKE_DIRECTORY "${libunwind_dir}")
  execute_process(COMMAND "${CMAKE_AR}" x "${GLEANER_LIBUNWIND_ARCHIVE}" getcontext.o
                  WORKING_DIRECTORY "${libunwind_dir}" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${CMAKE_AR}" rcs "${libunwind_copy}" getcontext.o
                  WORKING_DIRECTORY "${libunwind_dir}" COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(gleaner_libunwind STATIC IMPORTED GLOBAL)
set_target_properties(gleaner_libunwind PROPERTIES IMPORTED_LOCATION "${libunwind_copy}")
target_include_directories(gleaner_libunwind INTERFACE "${GLEANER_LIBUNWIND_INCLUDE_DIR}")
target_link_options(gleaner_libunwind INTERFACE "LINKER:--exclude-libs,libgleaner_unwind.a")
