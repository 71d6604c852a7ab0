#include "platform/x86_64/vectors_sse2.hpp"
// This needs the attribute that the header above defines.
#include "collectors/phases/tracer_loops_generic.hpp"

namespace gleaner::collectors {

constinit const TracerLoops kSse2Loops = GenericLoops<platform::Sse2>::kLoops;

}  // namespace gleaner::collectors
