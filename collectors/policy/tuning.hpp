// The constants of the policy's model, each with its unit and its origin. "Measured" means on the workloads of bench/.
#pragma once

#include "platform/units.hpp"

namespace gleaner::collectors::tuning {

// The price of memory.

/// A thread would give this much memory to be rid of a collection that took all of its time, and a hundredth of it to
/// save a hundredth. A big heap has its live size in place of this. It is a choice, which puts the workloads' peak
/// memory near what Boehm's collector needs.
inline constexpr Bytes kMemoryWorth = 96_MiB;
/// The same for eden. It is less, since an eden that outgrows the last-level cache slows every allocation.
inline constexpr Bytes kEdenWorth = 64_MiB;
/// Where each young pause rescans the old objects, eden is worth this share of the live bytes. Measured: a larger eden
/// holds so many old objects among its holes that the pauses grow by half, and save little time.
inline constexpr double kRescanWorthShare = 0.25;
/// Measured: how much more a byte of room costs, for want of cache, if the garbage in it has destructors.
inline constexpr double kDoomedCachePrice = 2;
/// The two prices hold at this `time_ratio`, which is the default.
inline constexpr double kUsualTimeRatio = 19;

// Bounds on the room above the live bytes.

/// The most room, as a share of the live bytes. With it, the peak is near that of Boehm's collector, whose objects are
/// bigger.
inline constexpr double kMostRoomShare = 0.7;
/// A small heap may have this much room all the same, if its collections take long enough to be worth it.
inline constexpr Bytes kSmallHeapRoom = 24_MiB;
/// The least, so that a change in the program's habits does not at once outrun the cycles.
inline constexpr double kLeastRoomShare = 0.125;
inline constexpr Bytes kLeastRoom = 4_MiB;
/// The part of a pause that depends on the roots alone may take this share of the time, whatever memory that costs.
inline constexpr double kMostFixedShare = 0.2;
/// A program that only leaks is left alone until it has grown by half, or by this much.
inline constexpr Bytes kLeastLeakRoom = 20_MiB;

// Lean heaps. Measured on the programs of bench/libgc, whose peaks these keep near Boehm's.

/// The room of a small heap, eden included. Each pair of allocating threads gets this much.
inline constexpr Bytes kLeanRoom = 5_MiB;
/// Eden may take this share of the room.
inline constexpr double kLeanEdenShare = 0.6;
/// The room grows once the part of a pause that depends on the roots alone takes this share of the time to fill it.
inline constexpr double kLeanFixedShare = 0.5;
/// That part takes about this long in a small program.
inline constexpr Duration kUsualFixedCost = std::chrono::microseconds(500);
/// This stands in for kLeastOvershoot.
inline constexpr Bytes kLeanOvershoot = 16_MiB;

// Eden.

inline constexpr Bytes kFirstEden = 4_MiB, kSmallestEden = 512_KiB;
/// Pauses vary by about half from one to the next, so eden is sized for this share of the pause goal.
inline constexpr double kYoungPauseAim = 0.6;
/// Measured: a young pause takes at most this long for each byte of eden. What it takes beyond that goes into old
/// pages, which a smaller eden would not spare it.
inline constexpr double kMostYoungNsPerByte = 0.8;
/// A pause that rescans the old objects may take this share of that time for the young ones, even past the goal.
inline constexpr double kBeyondRescan = 0.3;
/// Eden grows by this factor at most from one collection to the next. It takes four such steps to reach 16 GiB.
inline constexpr double kLongestEdenStep = 8;
/// The initial mark traces on for this share of the pause goal.
inline constexpr double kHeadStartShare = 0.06;
/// A remark resumes the program after this share of the pause goal. The rest is for the roots.
inline constexpr double kRemarkShare = 0.7;
/// A remark is tried once its pages are predicted to take this share of its time. The rest is for what they lead to.
inline constexpr double kRemarkAim = 0.85;

// Costs that the collector cannot time by itself.

/// Measured: a fault on a protected page, and protecting that page again.
inline constexpr Duration kFaultCost = std::chrono::nanoseconds(1500);
inline Duration cost_of_faults(std::size_t count) { return kFaultCost * static_cast<Duration::rep>(count); }
/// Measured: what a snapshot's fork takes for each live byte, once writes have split the heap's huge pages.
inline constexpr double kForkNsPerByte = 0.03;
/// Measured: what it saves to allocate from an eden that is in the cache, and not from memory.
inline constexpr double kCacheGainNsPerByte = 0.04;
/// Measured: marking beside the program takes cache and memory bandwidth from it, for this share of its length.
inline constexpr double kInterference = 0.15;
/// Measured: one thread fills memory at this pace at most. A higher rate comes from objects that it has not touched.
inline constexpr double kMostBytesPerNs = 12;
/// Until marking has been timed, it is taken to cost 8 ns for an object of 32 bytes.
inline constexpr double kFirstMarkingNsPerByte = 0.25;
/// Measured: what it takes to trace garbage that has destructors. It stands in until the program's own has been timed.
inline constexpr double kFirstDeadNsPerByte = 0.15;

// Full pauses in place of cycles.

/// A cycle may cost this many pauses and still be chosen for its shorter stalls. This is a choice.
inline constexpr double kWorthOfShortStalls = 1.5;
/// A program that sets a pause goal is taken to work in frames of this many goals. This is a choice, which makes the
/// default's frame about that of a 60 Hz display.
inline constexpr double kGoalsPerFrame = 3;
/// Measured: with no idle processor, a cycle costs at least this many pauses, so it needs no trial to find that out.
inline constexpr double kLeastCrowdedCost = 2;
/// To make such a pause fit, the room may be cut by this factor at most.
inline constexpr double kMostRoomCut = 2;

// How the policy learns.

/// Trials of a mode that lost before may add this share to the cost of collecting.
inline constexpr double kTrialShare = 0.04;
/// A program may change its habits, so a trial comes after this many collections of the whole heap at the latest.
inline constexpr int kMostBetweenTrials = 32;
/// Young collections are given up once they have lost this share of what a collection of the whole heap costs.
inline constexpr double kBearableLoss = 1;
/// Collections that look for old garbage while nothing is promoted may take this share of the time.
inline constexpr double kPeriodicShare = 0.02;
/// They come after this much allocation at the earliest, unless they are cheaper than that share.
inline constexpr Bytes kLeastPatience = 256_MiB;
/// After a cycle, the rate of marking falls to this share of what it was at the least.
inline constexpr double kMarkingMemory = 0.92;
/// A heap is being built if its live bytes pass their highest so far by this share, and less than this share of its
/// growth is garbage.
inline constexpr double kBuildingShare = 0.25;
/// A rate is learnt only from a heap of this size or more, since a smaller one takes too little time to measure.
inline constexpr Bytes kLeastMeasured = 2_MiB;

// Pacing.

/// A cycle starts early enough for the heap to grow by this many times what it grew during the last one.
inline constexpr double kRunwayMargin = 1.25;
/// But it leaves the program some of its room first: the runway takes this share at most.
inline constexpr double kMostRunwayShare = 0.5;
/// A cycle has failed once the heap passes its bound by its room again, or by this much if that is more.
inline constexpr Bytes kLeastOvershoot = 64_MiB;
/// At the end of the ramp, allocators are slowed so that it would take them this many cycles to cover it.
inline constexpr double kPacingStrength = 8;

}  // namespace gleaner::collectors::tuning
