# The clients are built against Debian's libgc-dev and linked with Boehm's library, as other people's binaries are.

find_library(GLEANER_BOEHM_LIBRARY gc REQUIRED)
find_library(GLEANER_BOEHM_CPP_LIBRARY gccpp REQUIRED)

add_executable(libgc_contracts contracts.c)
target_link_libraries(libgc_contracts PRIVATE ${GLEANER_BOEHM_LIBRARY} Threads::Threads m)

add_library(libgc_cpp_client_object OBJECT cpp_client.cpp)
foreach(client libgc_cpp_client libgc_cpp_client_with_rpath)
  add_executable(${client})
  target_link_libraries(${client} PRIVATE libgc_cpp_client_object ${GLEANER_BOEHM_CPP_LIBRARY} ${GLEANER_BOEHM_LIBRARY})
endforeach()
get_filename_component(boehm_folder ${GLEANER_BOEHM_LIBRARY} DIRECTORY)
target_link_options(libgc_cpp_client_with_rpath PRIVATE LINKER:--disable-new-dtags,-rpath,${boehm_folder})

add_executable(libgc_mixed_client mixed_client.cpp)
target_link_libraries(libgc_mixed_client PRIVATE gleaner ${GLEANER_BOEHM_LIBRARY})

add_library(missing_import_library SHARED missing_import.c)
target_compile_definitions(missing_import_library PRIVATE AS_LIBRARY)
target_link_libraries(missing_import_library PRIVATE ${GLEANER_BOEHM_LIBRARY})
target_link_options(missing_import_library PRIVATE LINKER:-z,lazy)
add_executable(missing_import missing_import.c)
target_link_libraries(missing_import PRIVATE missing_import_library)
target_link_options(missing_import PRIVATE LINKER:--allow-shlib-undefined)

gleaner_test_program(libgc_tests SOURCES libgc_test.cpp)
target_compile_definitions(
  libgc_tests
  PRIVATE BOEHM_LIBRARY="${GLEANER_BOEHM_LIBRARY}"
          LIBGC_FOLDER="${GLEANER_LIB_DIR}/gleaner" CONTRACTS="$<TARGET_FILE:libgc_contracts>"
          CPP_CLIENT="$<TARGET_FILE:libgc_cpp_client>" MIXED_CLIENT="$<TARGET_FILE:libgc_mixed_client>"
          CPP_CLIENT_WITH_RPATH="$<TARGET_FILE:libgc_cpp_client_with_rpath>" MISSING_IMPORT="$<TARGET_FILE:missing_import>")
add_dependencies(libgc_tests gleaner_command gleaner_libgc libgc_contracts libgc_cpp_client libgc_cpp_client_with_rpath
                 libgc_mixed_client missing_import)

gleaner_test(libgc COMMAND libgc_tests FILTER -*RealProgram*)
gleaner_test(libgc.programs COMMAND libgc_tests FILTER *RealProgram*)
