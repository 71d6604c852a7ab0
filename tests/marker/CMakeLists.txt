# The marker's loops come in three widths. glibc's tunable hides the wider vectors, so that the narrower loops run too.

gleaner_test_program(marker_tests SOURCES marker_test.cpp ${PROJECT_SOURCE_DIR}/platform/x86_64/vector_width.cpp
                     LIBRARIES gleaner)
function(marker_test width hidden collector)
  gleaner_test(marker.${width}.${collector} COMMAND marker_tests
               OPTIONS collector=${collector},verify=on,collect_every=512k,workers=2)
  set_property(TEST marker.${width}.${collector} APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.cpu.hwcaps=${hidden})
endfunction()
foreach(collector parallel cms)
  marker_test(sse2 -AVX2 ${collector})
  marker_test(avx2 -AVX512F ${collector})
  marker_test(widest "" ${collector})
endforeach()
