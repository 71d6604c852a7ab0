# What the command needs to look into a heap. One translation unit, so file-level names must differ.

find_library(GLEANER_LIBDW dw REQUIRED)
find_library(GLEANER_LIBELF elf REQUIRED)
find_library(GLEANER_LIBUNWIND_REMOTE unwind-x86_64 REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gleaner_inspect STATIC ${sources})
# libunwind exports _Unwind_* too. libgcc's must come first.
target_link_libraries(gleaner_inspect PRIVATE gleaner_platform nlohmann_json::nlohmann_json gcc_s ${GLEANER_LIBDW}
                                              ${GLEANER_LIBELF} ${GLEANER_LIBUNWIND_REMOTE} ZLIB::ZLIB)
target_compile_options(gleaner_inspect PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
set_target_properties(gleaner_inspect PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
