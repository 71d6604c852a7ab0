# needs: cmake
# List, regular expression and JSON commands in a CMake script.
set -euo pipefail
export LC_ALL=C
cat > job.cmake <<'CM'
set(doc "{}")
foreach(i RANGE 1 2000)
  math(EXPR k "${i} * 7919 % 61")
  string(REGEX REPLACE "([0-9])([0-9])" "\\2_\\1" v "value${i}")
  list(APPEND items "${v}")
  string(JSON doc SET "${doc}" "k${k}" "\"${v}\"")
endforeach()
list(SORT items)
string(SHA256 sum "${items}${doc}")
message(STATUS "${sum}")
CM
$RUN cmake -P job.cmake
