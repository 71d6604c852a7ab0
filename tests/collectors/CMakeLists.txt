# The collectors' protocols, and moving.

# The runtime, with a handle for stepping through a cycle.
add_library(gleaner_stepped SHARED stepper.cpp $<TARGET_OBJECTS:gleaner>)
target_link_libraries(gleaner_stepped PRIVATE gleaner_freestanding $<TARGET_PROPERTY:gleaner,LINK_LIBRARIES>)
gleaner_test_program(window_tests SOURCES windows_test.cpp LIBRARIES gleaner_stepped)
# The heap stays small, so nothing collects unasked and no background thread takes a step.
set(unhurried leaks=keep,min_heap=1g,young_size=512m)
gleaner_test(windows.cms COMMAND window_tests OPTIONS collector=cms,verify=on,${unhurried} TRACKING)
gleaner_test(windows.g1 COMMAND window_tests OPTIONS collector=g1,verify=on,${unhurried} TRACKING)
gleaner_test_program(device_tests SOURCES device_test.cpp LIBRARIES gleaner_stepped)
gleaner_test(devices COMMAND device_tests OPTIONS ${unhurried} TRACKING)

gleaner_test_program(moving_tests SOURCES moving_test.cpp verifier_test.cpp LIBRARIES gleaner UNITY)
foreach(collector serial parnew parallel cms g1)
  gleaner_test(moving.${collector} COMMAND moving_tests OPTIONS collector=${collector},verify=on,young_size=2m
               FILTER Moving.* TRACKING)
  gleaner_test(compaction.${collector} COMMAND moving_tests OPTIONS collector=${collector} FILTER Compaction.*)
endforeach()
gleaner_test(moving.untracked COMMAND moving_tests OPTIONS verify=on,tracking=off FILTER Moving.*Full)
gleaner_test(moving.mixed COMMAND moving_tests OPTIONS collector=g1 FILTER Mixed.* TRACKING)
# With this much room, no young collection makes the list dense before collect() can.
gleaner_test(moving.verifier COMMAND moving_tests OPTIONS verify=on,min_heap=256m,young_size=64m FILTER Verifier.*)
gleaner_test(moving.quiet COMMAND moving_tests FILTER Quiet.*)

foreach(
  case
  "NOT_A_MEMBER:pointer to a data member" "NOT_A_POINTER:raw pointer to an object" "SMART_POINTER:raw pointer to an object"
  "FOREIGN_MEMBER:belong to this type" "UNION:union's members" "NOT_FIELDS:alias of gleaner::fields")
  string(REGEX MATCH "([A-Z_]+):(.*)" parts "${case}")
  add_test(NAME declaration.${CMAKE_MATCH_1}
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include -D${CMAKE_MATCH_1}
                   ${CMAKE_CURRENT_SOURCE_DIR}/wrong_declaration.cpp)
  set_tests_properties(declaration.${CMAKE_MATCH_1} PROPERTIES PASS_REGULAR_EXPRESSION
                                                               "static.assert.*gc_fields[^\n]*${CMAKE_MATCH_2}")
endforeach()
add_library(right_declaration OBJECT wrong_declaration.cpp)
target_link_libraries(right_declaration PRIVATE gleaner_headers)

gleaner_test_program(by_hand_tests SOURCES by_hand_test.cpp LIBRARIES gleaner)
gleaner_test(by_hand COMMAND by_hand_tests)

gleaner_test_program(workers_tests SOURCES workers_test.cpp LIBRARIES gleaner)
gleaner_test(workers COMMAND workers_tests TRACKING)
