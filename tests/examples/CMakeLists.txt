# The examples of embedding. Each must give the right answer, and show that it was collected.

gleaner_test(examples.interpreter COMMAND interpreter OPTIONS max_heap=16m)
set_tests_properties(examples.interpreter PROPERTIES PASS_REGULAR_EXPRESSION
                                                     "^150150000\n50005000\n.* and [1-9][0-9]+ MiB reclaimed")

# Its timings are for a quiet machine, and are not checked here.
gleaner_test(examples.frame_loop COMMAND frame_loop 300 8 1000)
set_tests_properties(examples.frame_loop PROPERTIES PASS_REGULAR_EXPRESSION "\n[1-9][0-9]+ MiB reclaimed")

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
Python3_add_library(graph MODULE ${PROJECT_SOURCE_DIR}/examples/python_module.cpp)
target_link_libraries(graph PRIVATE gleaner::gleaner)
gleaner_test(examples.python COMMAND env PYTHONPATH=$<TARGET_FILE_DIR:graph> ${Python3_EXECUTABLE}
                                     ${PROJECT_SOURCE_DIR}/examples/python_module.py)
