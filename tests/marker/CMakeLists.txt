# The marker has a vector path and a scalar one. glibc's tunable hides AVX2, so that any machine runs the second.

gleaner_test_program(marker_tests SOURCES marker_test.cpp ${PROJECT_SOURCE_DIR}/platform/x86_64/word_filter.cpp
                     LIBRARIES gleaner)
foreach(collector parallel cms)
  gleaner_test(marker.scalar.${collector} COMMAND marker_tests
               OPTIONS collector=${collector},verify=on,collect_every=512k,workers=2)
  set_property(TEST marker.scalar.${collector} APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2)
endforeach()
