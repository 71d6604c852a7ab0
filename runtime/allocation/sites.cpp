#include "runtime/allocation/sites.hpp"

#include <numeric>

#include "platform/backtrace.hpp"
#include "platform/process_layout.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/allocation/stack_memo.hpp"
#include "runtime/base/index_table.hpp"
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

struct Site {
  std::size_t first_frame;
  std::size_t depth;
  wire::Amount allocated;
};
struct Sample {
  /// Follows the object when it moves, and clears when it is freed.
  detail::weak_handle object;
  std::uint32_t site;
  wire::Amount weight;
};

// All under `lock`. Site 0 is not in `known`.
constinit platform::Lock lock;
constinit OwnVector<Site> known;
constinit OwnVector<Address> frames;
constinit IndexTable by_stack;
constinit OwnVector<Sample> samples;
constinit std::size_t next_purge = 0;
/// By block and then by slot. Each allocation overwrites its slot's record, so free() need not know of them. Tables are
/// added under `lock`, with release, and stay. A record is written without it, by the thread that has the slot.
constinit std::atomic<std::atomic<Record*>*> records{nullptr};

std::uint32_t site_of(std::span<const Address> stack) {
  Word hash = 0;
  for (const Address frame : stack) hash = mix(hash, frame.value());
  const auto fresh = static_cast<std::uint32_t>(count());
  const std::uint32_t site = by_stack.find_or_add(
      hash, fresh, [&](std::uint32_t other) { return std::ranges::equal(stack_of(other), stack); });
  if (site == fresh) {
    known.push_back({frames.size(), stack.size(), {}});
    frames.append(stack);
  }
  return site;
}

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
  if (samples.size() >= next_purge) {
    samples.set_end(
        std::remove_if(samples.begin(), samples.end(), [](const Sample& sample) { return !read_weak(sample.object); }));
    next_purge = 2 * samples.size() + 1024;
  }
  const wire::Amount weight{static_cast<double>(bytes) / static_cast<double>(slot.size), bytes};
  samples.push_back({make_weak(slot.address), site, weight});
  known[site - 1].allocated.objects += weight.objects;
  known[site - 1].allocated.bytes += bytes;
}

Record* records_of(BlockIndex block) {
  const std::atomic<Record*>* all = records.load(std::memory_order_acquire);
  return all != nullptr ? all[block].load(std::memory_order_acquire) : nullptr;
}

[[gnu::noinline]] Record* add_records(BlockIndex block) {
  const platform::Locked guard(lock);
  if (records == nullptr)
    records = static_cast<std::atomic<Record*>*>(platform::own_allocate(heap.block_count() * sizeof(void*)));
  if (records_of(block) == nullptr)
    records[block] = static_cast<Record*>(platform::own_allocate(kMostSlots * sizeof(Record)));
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
  const platform::Locked guard(lock);
  const std::uint32_t site = site_of(stack);
  memo.keep(site);
  return site;
}

void add_record(BlockIndex block, unsigned index, Bytes slack, Address frame) {
  StackMemo memo(stack_from(frame));
  std::uint32_t site = memo.recall();
  if (site == 0) site = walk_to_site(frame, memo);
  Record* table = records_of(block);
  if (table == nullptr) table = add_records(block);
  table[index] = {site, static_cast<std::uint32_t>(std::min<Bytes>(slack, UINT32_MAX))};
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
  if (!is_sampling()) return;
  std::array<Address, kDeepest> room;
  const std::span<Address> stack = callers(room);
  const platform::Locked guard(lock);
  add_sample(slot, site_of(stack), weight);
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
  const Record* table = type_of(block).kind == Kind::malloc ? records_of(block.block) : nullptr;
  return table != nullptr ? table[block.index] : Record{};
}

std::size_t count() { return known.size() + 1; }

std::span<const Address> stack_of(std::uint32_t site) {
  if (site == 0) return {};
  return frames.span().subspan(known[site - 1].first_frame, known[site - 1].depth);
}

wire::Amount allocated_at(std::uint32_t site) { return site == 0 ? wire::Amount{} : known[site - 1].allocated; }

void for_each_sample(FunctionRef<void(const Slot&, std::uint32_t site, wire::Amount)> visit) {
  for (const Sample& sample : samples) {
    if (const Slot slot = heap.find(read_weak(sample.object))) visit(slot, sample.site, sample.weight);
  }
}

platform::Lock& lock_for_fork() { return lock; }

}  // namespace gleaner::runtime::sites
