#include "platform/x86_64/vectors_avx2.hpp"
// This needs the attribute that the header above defines.
#include "collectors/phases/tracer_loops_generic.hpp"

namespace gleaner::collectors {

constinit const TracerLoops kAvx2Loops = GenericLoops<platform::Avx2>::kLoops;

}  // namespace gleaner::collectors
