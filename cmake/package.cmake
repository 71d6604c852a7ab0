# `cpack` in the build folder makes a Debian package that installs under /usr.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Gleaner project" CACHE STRING "The package's Maintainer field")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.36), libstdc++6 (>= 12), libgcc-s1, libunwind8, libdw1, libelf1, zlib1g")
set(CPACK_PACKAGE_DESCRIPTION "Link it and allocate with gc_new, or preload it into a program that leaks.")
file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)
include(CPack)
