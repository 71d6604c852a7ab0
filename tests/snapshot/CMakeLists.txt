# Concurrent marking of a forked snapshot.

# The runtime, with a handle for stepping through such a cycle.
add_library(gleaner_snapshot_stepped SHARED stepper.cpp $<TARGET_OBJECTS:gleaner>)
target_link_libraries(gleaner_snapshot_stepped PRIVATE gleaner_freestanding $<TARGET_PROPERTY:gleaner,LINK_LIBRARIES>)
gleaner_test_program(snapshot_tests SOURCES objects_test.cpp memory_test.cpp pacing_test.cpp process_test.cpp
                     LIBRARIES gleaner_snapshot_stepped UNITY)
# The heap stays small, so nothing collects unasked and no background thread takes a step.
set(unhurried tracking=off,leaks=keep,min_heap=1g)
gleaner_test(snapshot COMMAND snapshot_tests TIMEOUT 30 OPTIONS ${unhurried})
gleaner_test(snapshot.verified COMMAND snapshot_tests TIMEOUT 30 OPTIONS ${unhurried},verify=on,concurrent_workers=3
             FILTER "Objects.*:Memory.*")

gleaner_test_program(snapshot_room_tests SOURCES room_test.cpp LIBRARIES gleaner_platform)
gleaner_test(snapshot.room COMMAND snapshot_room_tests)

# Without write tracking, each cycle that the report counts is a snapshot's.
gleaner_test(snapshot.stress COMMAND gleaner_command stress --seconds 2 --threads 4 --seed 7 --objects 10000 --all
             OPTIONS collector=cms,tracking=off,verify=on,start_occupancy=30)
set_tests_properties(snapshot.stress PROPERTIES PASS_REGULAR_EXPRESSION " [1-9][0-9]* concurrent,.*PASSED")
