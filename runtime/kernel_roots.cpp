#include "runtime/kernel_roots.hpp"

namespace gleaner::runtime {

void for_each_kernel_root(FunctionRef<void(Range)> /*visit*/) {}

}  // namespace gleaner::runtime
