// Gleaner, a conservative garbage collector. This header is the whole API: see docs/api.md.
#pragma once

#include "gleaner/allocate.hpp"
#include "gleaner/control.hpp"
#include "gleaner/references.hpp"
#if __has_include("gleaner/safe_region.hpp")
#include "gleaner/safe_region.hpp"
#endif
#include "gleaner/traits.hpp"
