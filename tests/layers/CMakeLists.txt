# The rules of the source tree's layers, checked by reading it.
gleaner_test_program(layers_tests SOURCES layers_test.cpp)
gleaner_test(layers COMMAND layers_tests)
