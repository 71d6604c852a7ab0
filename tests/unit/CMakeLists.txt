# Tests of single parts, which run without the collector.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB deciding CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/collectors/*.cpp ${PROJECT_SOURCE_DIR}/collectors/policy/*.cpp)
gleaner_test_program(unit_tests UNITY SOURCES ${sources} ${deciding}
                     ${PROJECT_SOURCE_DIR}/runtime/references/destructor_pacer.cpp LIBRARIES gleaner_options gleaner_platform)
gleaner_test(unit COMMAND unit_tests)
