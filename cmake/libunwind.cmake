# Defines gleaner_libunwind, which gives the library unw_getcontext. platform/frame_rule.hpp says why it takes no more.

find_path(GLEANER_LIBUNWIND_INCLUDE_DIR libunwind-x86_64.h REQUIRED)
find_library(GLEANER_LIBUNWIND_SHARED libunwind.so REQUIRED)
find_library(GLEANER_LIBUNWIND_ARCHIVE libunwind.a DOC "libunwind's archive, or OFF to link its shared library")

# libunwind also exports _Unwind_*. If those won, `throw` would be many times slower and pthread_exit would crash. The
# loader searches a library's dependencies in the order that they are listed, so libgcc's are listed first.
add_library(gleaner_libunwind_shared INTERFACE)
target_include_directories(gleaner_libunwind_shared SYSTEM INTERFACE "${GLEANER_LIBUNWIND_INCLUDE_DIR}")
target_link_libraries(gleaner_libunwind_shared INTERFACE "-Wl,--push-state,--no-as-needed,-lgcc_s,--pop-state"
                                                         "${GLEANER_LIBUNWIND_SHARED}")

if(NOT GLEANER_LIBUNWIND_ARCHIVE)
  add_library(gleaner_libunwind ALIAS gleaner_libunwind_shared)
  return()
endif()

# A private copy is better where there is an archive. The library then loads no libunwind, libgcc_s or liblzma into a
# program, which starts sooner and may bring other versions of them. Only this member of the archive is
# position-independent, since it is written in assembly.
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
