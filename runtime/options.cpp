#include "runtime/options.hpp"

namespace gleaner::runtime {

constinit Options options;

}  // namespace gleaner::runtime
