# Script that turns jemalloc's ARCHIVE into the object OUTPUT, which shares nothing with the process around it.
# Every symbol gets the prefix gleaner_je_, imports included: platform/jemalloc_host.cpp supplies those.

set(exports mallctl mallocx nallocx sallocx xallocx dallocx malloc_conf)
set(pure_imports _GLOBAL_OFFSET_TABLE_ __popcountdi2 __stack_chk_fail abort memchr memcmp memcpy memmove memset
                 strchr strcmp strcpy strlen strncmp strncpy)

get_filename_component(folder ${OUTPUT} DIRECTORY)
file(MAKE_DIRECTORY ${folder})
macro(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${folder} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

# Only the members that the exports need, which leaves out operator new.
list(TRANSFORM exports PREPEND --undefined= OUTPUT_VARIABLE wanted)
run(ld --relocatable ${wanted} ${ARCHIVE} -o whole.o)
run(${SHARE_TLS} whole.o)

# Without its constructor, jemalloc starts at our first call.
run(objcopy --strip-debug --remove-section=.init_array --remove-section=.rela.init_array
    --rename-section .tdata=.data.thread_state --prefix-symbols=gleaner_je_ whole.o)

set(edits --redefine-sym gleaner_je_je_tsd_tls=gleaner_je_thread_state_offset
          --add-symbol gleaner_je_thread_state=.data.thread_state:0,global,object)
foreach(name IN LISTS pure_imports)
  list(APPEND edits --redefine-sym gleaner_je_${name}=${name})
endforeach()
foreach(name IN LISTS exports)
  list(APPEND edits --keep-global-symbol=gleaner_je_${name})
endforeach()
run(objcopy ${edits} whole.o ${OUTPUT})
