# Each way of getting the library into another project, tried outside the checkout.
foreach(way prefix fetch deb)
  gleaner_test(package.${way} TIMEOUT 600
               COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
endforeach()
# Both write the build folder's install manifest.
set_tests_properties(package.prefix package.deb PROPERTIES RESOURCE_LOCK install)
gleaner_test(package.abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi ${CMAKE_C_COMPILER} ${GLEANER_LIB_DIR})
