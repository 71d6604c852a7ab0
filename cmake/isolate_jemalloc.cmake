# Script that turns jemalloc's shared LIBRARY into the assembly file OUTPUT, a copy that shares nothing with the
# process around it. READELF names that program.
#
# The library cannot be an ordinary dependency: it would replace `operator new`, and Debian's build has so much static
# TLS that a plug-in which needs it cannot be loaded. So its segments become sections of ours, at the same distances
# from each other (see jemalloc.ld), and each of its relocations becomes an expression for the assembler. Its
# constructors never run, so it starts at our first call.
#
# Its exports and imports get the prefix gleaner_je_. platform/jemalloc_host.cpp supplies the imports that it uses.
cmake_minimum_required(VERSION 3.22)

set(exports mallctl mallocx nallocx sallocx xallocx dallocx malloc_conf)
# These keep no state, so libc's will do.
set(pure_imports "^(__)?(mem|rawmem|strn?(cmp|cpy|len|chr)|ffs|abort|stack_chk_fail)")
set(number "[0-9a-f]+")

function(read_lines result option)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${READELF} --wide ${option} ${LIBRARY} OUTPUT_VARIABLE text
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

function(emit)
  list(JOIN ARGN "\n" lines)
  file(APPEND ${OUTPUT} "${lines}\n")
endfunction()

# Sets `result` to the place in the file of the byte at `address`.
function(file_offset result address)
  foreach(start offset IN ZIP_LISTS starts offsets)
    if(start LESS_EQUAL address)
      math(EXPR found "${address} - ${start} + ${offset}")
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Makes the word at the hexadecimal `address` hold `value`.
macro(relocate address value)
  math(EXPR place "0x${address}")
  list(APPEND places ${place})
  set(value_at_${place} "${value}")
endmacro()

# The segments.
read_lines(lines --segments)
foreach(line IN LISTS lines)
  if(line MATCHES "LOAD +(0x${number}) (0x${number}) 0x${number} (0x${number}) (0x${number}) R(.)")
    math(EXPR offset ${CMAKE_MATCH_1})
    math(EXPR start ${CMAKE_MATCH_2})
    math(EXPR file_end "${start} + ${CMAKE_MATCH_3}")
    math(EXPR image_size "${start} + ${CMAKE_MATCH_4}")
    list(APPEND offsets ${offset})
    list(APPEND starts ${start})
    list(APPEND ends ${file_end})
    if(CMAKE_MATCH_5 STREQUAL W AND NOT data_start)
      math(EXPR data_start "${start} / 4096 * 4096")
    endif()
  elseif(line MATCHES "TLS +0x${number} (0x${number}) 0x${number} (0x${number}) (0x${number})")
    set(tls_start ${CMAKE_MATCH_1})
    set(tls_stored ${CMAKE_MATCH_2})
    set(tls_size ${CMAKE_MATCH_3})
  endif()
endforeach()
if(NOT data_start OR NOT tls_size)
  message(FATAL_ERROR "${LIBRARY} is not jemalloc's shared library")
endif()

# The relocations. The one thread-local block becomes the global `thread_state`. Initial-exec code finds it through
# words that platform/arena.cpp sets to suit the calling thread, and other code passes its address to __tls_get_addr.
read_lines(lines --relocs)
string(REPEAT "[0-9a-f]" 16 word)
foreach(line IN LISTS lines)
  if(line MATCHES "^Relocation section '(.*)'")
    set(section ${CMAKE_MATCH_1})
  elseif(section STREQUAL .relr.dyn AND line MATCHES "^(.* )?(${word})")
    # A packed relocation's addend is the word in the file.
    set(address ${CMAKE_MATCH_2})
    math(EXPR place 0x${address})
    file_offset(offset ${place})
    file(READ ${LIBRARY} bytes OFFSET ${offset} LIMIT 4 HEX)
    string(REGEX REPLACE "(..)(..)(..)(..)" "\\4\\3\\2\\1" addend ${bytes})
    relocate(${address} "image + 0x${addend}")
  elseif(line MATCHES "^(${number}) +${number} R_X86_64_RELATIVE +(${number})")
    relocate(${CMAKE_MATCH_1} "image + 0x${CMAKE_MATCH_2}")
  elseif(line MATCHES "^(${number}) +${number} R_X86_64_DTPMOD64 +0$")
    relocate(${CMAKE_MATCH_1} thread_state)
  elseif(line MATCHES "^(${number}) +${number} R_X86_64_TPOFF64 +(${number})$")
    list(APPEND thread_offsets ".quad image + 0x${CMAKE_MATCH_1}, thread_state + 0x${CMAKE_MATCH_2}")
  elseif(line MATCHES "^(${number}) +${number} R_X86_64_(64|GLOB_DAT|JUMP_SLOT) +(${number}) ([^@ ]+).* \\+ (${number})$")
    set(address ${CMAKE_MATCH_1})
    set(target 0x${CMAKE_MATCH_3})
    set(name ${CMAKE_MATCH_4})
    set(addend 0x${CMAKE_MATCH_5})
    if(NOT target MATCHES "^0x0+$")
      relocate(${address} "image + ${target} + ${addend}")
    elseif(name MATCHES ${pure_imports})
      relocate(${address} "${name} + ${addend}")
    else()
      relocate(${address} "gleaner_je_${name} + ${addend}")
      list(APPEND imports gleaner_je_${name})
    endif()
  elseif(line MATCHES "R_X86_64_")
    message(FATAL_ERROR "${LIBRARY} has a kind of relocation that Gleaner cannot copy:\n${line}")
  endif()
endforeach()
list(SORT places COMPARE NATURAL)
list(REMOVE_DUPLICATES imports)

# The image: the file's bytes, with the relocated words between them.
macro(copy_up_to address)
  math(EXPR count "${address} - ${copied}")
  if(count GREATER 0)
    math(EXPR from "${copied} - ${start} + ${offset}")
    emit(".incbin \"${LIBRARY}\", ${from}, ${count}")
  endif()
endmacro()

file(WRITE ${OUTPUT} "")
emit(".section .note.GNU-stack, \"\", @progbits" ".section .jemalloc.text, \"ax\", @progbits" ".balign 4096" "image:")
set(section_start 0)
foreach(start end offset IN ZIP_LISTS starts ends offsets)
  if(start GREATER_EQUAL data_start AND section_start EQUAL 0)
    emit(".org ${data_start}" ".section .jemalloc.data, \"aw\", @progbits")
    set(section_start ${data_start})
  endif()
  emit(".org ${start} - ${section_start}")
  set(copied ${start})
  foreach(place IN LISTS places)
    if(place GREATER_EQUAL start AND place LESS end)
      copy_up_to(${place})
      emit(".quad ${value_at_${place}}")
      math(EXPR copied "${place} + 8")
    endif()
  endforeach()
  copy_up_to(${end})
endforeach()
emit(".section .jemalloc.bss, \"aw\", @nobits" ".skip ${image_size} - ${file_end}")

math(EXPR tls_start ${tls_start})
file_offset(offset ${tls_start})
emit(.data ".balign 64" "thread_state:" ".incbin \"${LIBRARY}\", ${offset}, ${tls_stored}"
     ".org thread_state + ${tls_size}" ".balign 8")
foreach(name thread_offsets thread_offsets_end ${exports})
  emit(".globl gleaner_je_${name}" ".hidden gleaner_je_${name}")
endforeach()
emit("gleaner_je_thread_offsets:" ${thread_offsets} "gleaner_je_thread_offsets_end:")

read_lines(lines --dyn-syms)
foreach(line IN LISTS lines)
  if(line MATCHES ": (${number}) .* ([a-z_]+)$" AND CMAKE_MATCH_2 IN_LIST exports)
    emit(".set gleaner_je_${CMAKE_MATCH_2}, image + 0x${CMAKE_MATCH_1}")
  endif()
endforeach()

# An import that jemalloc_host.cpp does not define belongs to a feature that is switched off.
emit(.text)
foreach(name IN LISTS imports)
  emit(".weak ${name}" ".hidden ${name}" "${name}:")
endforeach()
emit("jmp gleaner_je_unreachable")
