#include "runtime/allocation/sites.hpp"

#include <numeric>

#include "platform/backtrace.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/allocation/site_table.hpp"
#include "runtime/allocation/stack_memo.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/references.hpp"
#include "runtime/threads/safepoint.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime::sites {
namespace {

using platform::OwnVector;

constexpr Bytes kLongestInterval = 8_MiB;
constexpr std::size_t kDeepest = 48;
/// The leak report shows no more, and recursion would make a site of nearly every block.
constexpr std::size_t kDeepestRecorded = 12;
/// A suppression may name any of as many frames as LeakSanitizer keeps.
constexpr std::size_t kDeepestSuppressed = 30;

struct Sample {
  /// Follows the object when it moves, and clears when it is freed.
  detail::weak_handle object;
  std::uint32_t site;
  wire::Amount weight;
};

struct Profile {
  /// It guards the other members.
  platform::Lock lock;
  SiteTable sites;
  OwnVector<Sample> samples;
  /// When there are this many samples, those of freed objects are dropped.
  std::size_t next_purge = 0;
  /// By block and then by slot. Each allocation overwrites its slot's record, so free() need not know of them. Tables
  /// are added with release, and stay. A record is written without the lock, by the thread that has the slot.
  std::atomic<std::atomic<Record*>*> records{nullptr};
};
constinit Profile profile;

Word draw(ThreadHeap& thread, Word bound) {
  if (thread.random == 0) thread.random = static_cast<Word>(platform::now().time_since_epoch().count());
  thread.random += 0x9e3779b97f4a7c15;
  return mix(mix(0, thread.random), 0) % bound;
}

/// The bytes that the allocation just made stands for. Zero if it is no sample.
Bytes weigh(ThreadHeap& thread, Bytes size) {
  if (is_sampling() && size >= kSampleInterval) {
    thread.until_sample += static_cast<std::int64_t>(size);  // It does not bring the next sample closer.
    return size;
  }
  // Each of the profile's samples slows the sweeps of its block, and a program that has allocated much needs fewer for
  // the same accuracy.
  const Bytes interval = is_sampling()
                             ? std::clamp(Bytes{ledger.allocated_bytes} / 256, kSampleInterval, kLongestInterval)
                             : leak_samples::interval();
  const std::int64_t overshoot = thread.granted - thread.credit - thread.until_sample;
  if (overshoot <= 0) return 0;
  Bytes weight = static_cast<Bytes>(overshoot) / interval * interval;
  thread.until_sample += static_cast<std::int64_t>(weight);
  for (; thread.granted - thread.credit > thread.until_sample; weight += interval)
    thread.until_sample += static_cast<std::int64_t>(interval / 2 + draw(thread, interval));
  return weight;
}

void add_sample(const Slot& slot, std::uint32_t site, Bytes bytes) {
  if (profile.samples.size() >= profile.next_purge) {
    profile.samples.set_end(std::remove_if(profile.samples.begin(), profile.samples.end(),
                                           [](const Sample& sample) { return !read_weak(sample.object); }));
    profile.next_purge = 2 * profile.samples.size() + 1024;
  }
  const wire::Amount weight{static_cast<double>(bytes) / static_cast<double>(slot.size), bytes};
  profile.samples.push_back({make_weak(slot.address), site, weight});
  profile.sites.add_allocated(site, weight);
}

Record* records_of(BlockIndex block) {
  const std::atomic<Record*>* all = profile.records.load(std::memory_order_acquire);
  return all != nullptr ? all[block].load(std::memory_order_acquire) : nullptr;
}

[[gnu::noinline]] Record* add_records(BlockIndex block) {
  const platform::Locked guard(profile.lock);
  if (profile.records == nullptr)
    profile.records = static_cast<std::atomic<Record*>*>(platform::own_allocate(heap.block_count() * sizeof(void*)));
  if (records_of(block) == nullptr)
    profile.records[block] = static_cast<Record*>(platform::own_allocate(kMostSlots * sizeof(Record)));
  return records_of(block);
}

/// The calling thread's stack from `frame` up. Empty on a fiber.
Range stack_from(Address frame) {
  // The kernel keeps other mappings at least 128 MiB below the first stack's top.
  constexpr Bytes kInitialStackReach = 8_MiB;
  const Range own = this_thread != nullptr ? this_thread->stack : Range{};
  if (own.contains(frame)) return {frame, own.end};
  const Address top = platform::initial_stack();
  return top - frame < kInitialStackReach ? Range{frame, top} : Range{};
}

[[gnu::noinline]] std::uint32_t walk_to_site(Address frame, StackMemo& memo) {
  std::array<Address, kDeepestSuppressed> room;
  const std::size_t depth = options.suppressions[0] != '\0' ? kDeepestSuppressed : kDeepestRecorded;
  const std::span<Address> stack = platform::backtrace(frame, stack_from(frame), std::span(room).first(depth),
                                                       [&](Address word) { memo.note(word); });
  const platform::Locked guard(profile.lock);
  const std::uint32_t site = profile.sites.find_or_add(stack);
  memo.keep(site);
  return site;
}

void add_record(BlockIndex block, unsigned index, Bytes slack, Address frame) {
  StackMemo memo(stack_from(frame));
  std::uint32_t site = memo.recall();
  if (site == 0) site = walk_to_site(frame, memo);
  Record* of_block = records_of(block);
  if (of_block == nullptr) of_block = add_records(block);
  of_block[index] = {site, static_cast<std::uint32_t>(std::min<Bytes>(slack, UINT32_MAX))};
}

}  // namespace

std::span<Address> callers(std::span<Address> room) {
  const Address frame = Address::of(__builtin_frame_address(0));
  const std::span<Address> found = platform::backtrace(frame, stack_from(frame), room, [](Address /*word*/) {});
  keep_alive(frame.as());  // A tail call would end the frame.
  return found;
}

void sample(Address object, Bytes growth) {
  if (is_recording() && !is_sampling()) return;
  const NoStop no_stop;
  const Slot slot = heap.find(object);
  if (!slot) return;
  const Bytes weight = weigh(own_heap(), growth != 0 ? growth : slot.size);
  if (weight == 0) return growth == 0 ? leak_samples::pass_over(slot) : void();
  leak_samples::take(slot, weight, growth != 0);
  platform::wipe_stale_words();  // The table may have moved the addresses of other blocks.
  if (!is_sampling()) return;
  std::array<Address, kDeepest> room;
  const std::span<Address> stack = callers(room);
  const platform::Locked guard(profile.lock);
  add_sample(slot, profile.sites.find_or_add(stack), weight);
}

void record(Address block, Bytes requested) {
  const NoStop no_stop;
  const Slot slot = heap.find(block);
  if (slot) add_record(slot.block, slot.index, slot.size - requested, Address::of(__builtin_frame_address(0)));
}

void record_small(Address block, Bytes requested, Address frame) {
  const BlockDescriptor descriptor = heap.descriptor(heap.block_at(block));
  add_record(heap.block_at(block), descriptor.slot_at(block - heap.base), descriptor.slot_size - requested, frame);
}

Bytes most_credit(ThreadHeap& thread) {
  if (is_recording() && !is_sampling()) return 0;
  // For the profile, a run may overdraw the credit by a slot. The one that reaches the sample must be taken on the
  // slow path. Otherwise a sample that falls in a run is of no interest.
  const auto margin = static_cast<std::int64_t>(is_sampling() && has_collected_types() ? detail::largest_slot : 0);
  thread.until_sample -= thread.granted - thread.credit;
  if (thread.random == 0 || (!is_sampling() && thread.until_sample < 0))
    thread.until_sample =
        static_cast<std::int64_t>(draw(thread, is_sampling() ? kSampleInterval : leak_samples::interval()));
  return is_recording() ? 0 : static_cast<Bytes>(std::max(thread.until_sample - margin, std::int64_t{0}));
}

std::uint16_t unaliased(std::uint16_t run_length, unsigned slots_per_block) {
  while (std::gcd(run_length, slots_per_block) != 1) --run_length;
  return run_length;
}

Record record_of(const Slot& block) {
  const Record* of_block = type_of(block).kind == Kind::malloc ? records_of(block.block) : nullptr;
  return of_block != nullptr ? of_block[block.index] : Record{};
}

std::size_t count() { return profile.sites.count(); }
std::span<const Address> stack_of(std::uint32_t site) { return profile.sites.stack_of(site); }
wire::Amount allocated_at(std::uint32_t site) { return profile.sites.allocated_at(site); }

void for_each_sample(FunctionRef<void(const Slot&, std::uint32_t site, wire::Amount)> visit) {
  for (const Sample& sample : profile.samples) {
    if (const Slot slot = heap.find(read_weak(sample.object))) visit(slot, sample.site, sample.weight);
  }
}

platform::Lock& lock_for_fork() { return profile.lock; }

}  // namespace gleaner::runtime::sites
