# The pitfalls of docs/pitfalls.md, each with its remedy. tests/hosts covers plug-ins and sanitizers.
gleaner_test_program(pitfall_tests SOURCES pitfalls_test.cpp LIBRARIES gleaner)
gleaner_test(pitfalls COMMAND pitfall_tests)
