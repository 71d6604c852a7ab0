# Roots, write tracking, and running where things are missing or refused.

add_library(roots_plugin MODULE plugin.cpp)
add_executable(roots_workload workload.cpp)
target_link_libraries(roots_workload PRIVATE gleaner gleaner_headers Threads::Threads)

# Every system call that the runtime makes for itself, so that a new one is made to fail too.
file(GLOB_RECURSE call_sources ${PROJECT_SOURCE_DIR}/platform/*.?pp ${PROJECT_SOURCE_DIR}/runtime/*.?pp)
foreach(source IN LISTS call_sources)
  file(READ ${source} text)
  string(REGEX MATCHALL "raw_syscall\\([ \n]*SYS_[a-z0-9_]+" found "${text}")
  list(APPEND calls ${found})
endforeach()
list(TRANSFORM calls REPLACE "^[^S]*SYS_(.*)$" "{\"\\1\", SYS_\\1},\n")
list(REMOVE_DUPLICATES calls)
list(JOIN calls "" calls)
file(CONFIGURE OUTPUT runtime_calls.inc CONTENT "${calls}")

gleaner_test_program(
  roots_test UNITY
  SOURCES fiber_test.cpp hostile_test.cpp memory_test.cpp platform_test.cpp register_test.cpp tracking_test.cpp
          ${PROJECT_SOURCE_DIR}/runtime/roots/clean_roots.cpp
  LIBRARIES gleaner gleaner_platform ${CMAKE_DL_LIBS})
target_include_directories(roots_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(roots_test PRIVATE ROOTS_PLUGIN="$<TARGET_FILE:roots_plugin>"
                                              ROOTS_WORKLOAD="$<TARGET_FILE:roots_workload>")
add_dependencies(roots_test roots_plugin roots_workload)

set(kinds "Statics.*:ThreadLocals.*:Mappings.*:GuardedHeap.*:DeadFrames.*:LiveFrames.*:Fibers.*:Registers.*")
gleaner_test(roots.kinds COMMAND roots_test FILTER ${kinds} OPTIONS verify=on)
# The same through each of the slower ways to find private pages.
foreach(mishap no_scan not_dumpable)
  gleaner_test(roots.kinds.${mishap} COMMAND roots_test FILTER ${kinds})
  set_property(TEST roots.kinds.${mishap} APPEND PROPERTY ENVIRONMENT ROOTS_MISHAP=${mishap})
  set_property(TEST roots.kinds.${mishap} PROPERTY SKIP_RETURN_CODE 77)
endforeach()
gleaner_test(roots.stepping COMMAND roots_test FILTER "Stepping.*:Refill.*")
gleaner_test(roots.large COMMAND roots_test FILTER "LargeRoots.*" OPTIONS young_size=1m,adaptive=off,start_occupancy=50)
# The runtime takes this for a kernel whose fast way to find written pages cannot be trusted.
gleaner_test(roots.large.old_kernel COMMAND setarch --uname-2.6 $<TARGET_FILE:roots_test> FILTER "LargeRoots.Keep*"
             OPTIONS young_size=1m,adaptive=off,start_occupancy=50)
gleaner_test(roots.platform COMMAND roots_test FILTER "RangeSet.*:KeptDescriptor.*:CgroupLimits.*:StackWalk.*:CleanRoots.*")
gleaner_test(roots.hostile COMMAND roots_test FILTER "Tracking.*:Hostile.*")
if(TARGET gleaner_command)
  gleaner_test(roots.doctor COMMAND roots_test FILTER "Doctor.*")
endif()

# Passes only if collections reclaimed something, and none was skipped.
function(test_workload name)
  gleaner_test(roots.${name} COMMAND ${ARGN} OPTIONS collect_every=1m,verify=on)
  set_tests_properties(roots.${name} PROPERTIES PASS_REGULAR_EXPRESSION "skipped=0 reclaimed=[1-9]"
                                                FAIL_REGULAR_EXPRESSION "ERROR|runtime error|gleaner: |SIG[A-Z0-9]+|==[0-9]+== |--[0-9]+-- ")
endfunction()

file(CONFIGURE OUTPUT empty.cpp CONTENT "int main() {}")
set(flags_O0 -O0)
set(flags_sanitized -O1 -fsanitize=address,undefined)
set(flags_O2 -O2)
set(flags_lto -O3 -flto)
foreach(compiler g++ clang++)
  find_program(ROOTS_${compiler} ${compiler})
  if(NOT ROOTS_${compiler})
    continue()
  endif()
  foreach(variant O0 sanitized O2 lto)
    set(program ${CMAKE_CURRENT_BINARY_DIR}/workload-${compiler}-${variant})
    # Sanitizer runtimes and linker plugins come in packages of their own.
    if(NOT ROOTS_LINKS_${compiler}_${variant} STREQUAL 0)
      execute_process(COMMAND ${ROOTS_${compiler}} ${flags_${variant}} ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp -o ${program}.trial
                      RESULT_VARIABLE status ERROR_QUIET)
      set(ROOTS_LINKS_${compiler}_${variant} ${status} CACHE INTERNAL "")
      if(NOT status STREQUAL 0)
        message(WARNING "${compiler} cannot link with ${flags_${variant}}, so that test is left out")
        continue()
      endif()
    endif()
    add_custom_command(
      OUTPUT ${program}
      COMMAND ${ROOTS_${compiler}} -std=c++20 ${flags_${variant}} -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
              ${CMAKE_CURRENT_SOURCE_DIR}/workload.cpp -o ${program} -MD -MF ${program}.d -L${GLEANER_LIB_DIR} -lgleaner
              -Wl,-rpath,${GLEANER_LIB_DIR}
      DEPENDS workload.cpp
      DEPFILE ${program}.d
      VERBATIM)
    list(APPEND variants ${program})
    test_workload(${compiler}.${variant} ${program})
    set_property(TEST roots.${compiler}.${variant} APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_stack_use_after_return=1)
  endforeach()
endforeach()
add_custom_target(roots_variants ALL DEPENDS ${variants})
add_dependencies(roots_variants gleaner)

find_program(ROOTS_GDB gdb)
if(ROOTS_GDB)
  test_workload(gdb ${ROOTS_GDB} -nx -batch -ex run $<TARGET_FILE:roots_workload>)
endif()
find_program(ROOTS_VALGRIND valgrind)
if(ROOTS_VALGRIND)
  test_workload(valgrind ${ROOTS_VALGRIND} -q $<TARGET_FILE:roots_workload>)
  set_property(TEST roots.valgrind PROPERTY ENVIRONMENT GLEANER_OPTIONS=collect_every=1m)
endif()
