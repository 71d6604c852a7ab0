#include "platform/x86_64/vectors_avx512.hpp"
// This needs the attribute that the header above defines.
#include "collectors/phases/tracer_loops_generic.hpp"

namespace gleaner::collectors {

constinit const TracerLoops kAvx512Loops = GenericLoops<platform::Avx512>::kLoops;

}  // namespace gleaner::collectors
