// Drives a snapshot cycle from a test's own thread, so that the test can act between its pauses.
#pragma once

namespace gleaner::test {

/// Starts a cycle, and returns just after its fork. Gives false if the cycle was refused or has failed.
[[gnu::visibility("default")]] bool start_snapshot_cycle();
/// Steps on until the child has finished marking, and stops before the hand-over.
[[gnu::visibility("default")]] void await_marks();
/// Steps on through the hand-over, and stops before the sweep.
[[gnu::visibility("default")]] void hand_over();
/// Does all the work that is left, including the full collection that follows a failure.
[[gnu::visibility("default")]] void finish_collection();
/// Waits as an allocator that has outrun the cycle does, but for up to an hour.
[[gnu::visibility("default")]] void wait_for_marker();
[[gnu::visibility("default")]] unsigned waiting_threads();

}  // namespace gleaner::test
