// Gleaner, a conservative garbage collector. This header is the API for C++17 and later: see docs/api.md.
#pragma once

#if !defined(__cplusplus)
#error "<gleaner/gc.hpp> is for C++. In C, include <gleaner/gc.h>."
#elif __cplusplus < 201703L
#error "<gleaner/gc.hpp> needs C++17 or later: compile with -std=c++17."
#else
#include "gleaner/allocate.hpp"
#include "gleaner/containers.hpp"
#include "gleaner/control.hpp"
#include "gleaner/live_count.hpp"
#include "gleaner/references.hpp"
#include "gleaner/safe_region.hpp"
#include "gleaner/settings.hpp"
#include "gleaner/trailing.hpp"
#include "gleaner/traits.hpp"
#include "gleaner/weak_map.hpp"
#endif
