// The kinds and mark procedures that a program adds. libgc/client_trace.hpp says when their objects are visited.
#include "compat/kinds.hpp"

#include <bit>

extern "C" {
void *GC_least_plausible_heap_addr = nullptr, *GC_greatest_plausible_heap_addr = nullptr;
}

namespace gleaner::libgc {
namespace {

using abi::Layout;

/// Programs may use the numbers below this without asking for them.
constexpr unsigned kReservedProcedures = 8;
/// One of Boehm's arrays of free lists has an entry for each multiple of 16 bytes up to 2 KiB.
constexpr std::size_t kFreeListsPerKind = 129;

/// It is written under the allocation lock. A kind's entry is complete before the count includes it.
struct Kinds {
  std::array<KindInfo, abi::kMostKinds> infos{
      {{Layout::pointer_free}, {Layout::scanned}, {Layout::scanned}, {Layout::pointer_free}}};
  std::atomic<unsigned> count{abi::kBuiltInKinds};
  std::atomic<bool> any_procedural{false};
  std::array<MarkProcedure, 1U << kProcedureBits> procedures{};
  unsigned procedure_count = kReservedProcedures;
};
constinit Kinds kinds;

Layout layout_for(Word descriptor, bool adds_size) {
  if (descriptor == 0) return adds_size ? Layout::scanned : Layout::pointer_free;
  return form_of(descriptor) <= Form::bitmap ? Layout::described : Layout::procedural;
}

Word real_descriptor(Address object, Word descriptor) {
  const Word offset = descriptor & ~kFormMask;
  if (static_cast<std::int64_t>(offset) >= 0) return (object + offset).load();
  // An object that has just been allocated has no type yet.
  const Address type(object.load());
  return type ? (type + (indirect_descriptor(0) - descriptor)).load() : 0;
}

}  // namespace

Kind kind_numbered(int number) {
  if (number < 0 || static_cast<unsigned>(number) >= kinds.count.load(std::memory_order_acquire))
    fail("the program named a kind of object that GC_new_kind has not made");
  return static_cast<Kind>(number);
}

KindInfo& info_of(Kind kind) { return kinds.infos[number_of(kind)]; }
Layout layout_of(Kind kind) { return info_of(kind).layout; }
bool has_procedural_kinds() { return kinds.any_procedural.load(std::memory_order_relaxed); }

Kind add_kind(const KindInfo& info) {
  ensure_started();
  const AllocationLocked locked;
  const Kind kind = gleaner_libgc_add_kind(info.layout);
  if (kind == Kind::foreign) fail("GC_new_kind: there can be no more than 64 kinds of object");
  info_of(kind) = info;
  if (info.layout == Layout::procedural) kinds.any_procedural = true;
  kinds.count.store(number_of(kind) + 1, std::memory_order_release);
  return kind;
}

unsigned add_procedure(MarkProcedure procedure) {
  const AllocationLocked locked;
  if (kinds.procedure_count == kinds.procedures.size()) fail("GC_new_proc: there can be no more than 64 procedures");
  kinds.procedures[kinds.procedure_count] = procedure;
  return kinds.procedure_count++;
}

void set_procedure(int number, MarkProcedure procedure) {
  if (number < 0 || static_cast<std::size_t>(number) >= kinds.procedures.size())
    fail("the number of a mark procedure must be from 0 to 63");
  const AllocationLocked locked;
  kinds.procedures[static_cast<std::size_t>(number)] = procedure;
}

void mark_plainly(Range object, Word descriptor) {
  if (form_of(descriptor) == Form::length) {
    if (static_cast<std::int64_t>(descriptor) > 0)
      abi::gleaner_libgc_scan(Range::sized(object.begin, std::min(descriptor, object.size())));
    return;
  }
  for (Word rest = descriptor & ~kFormMask; rest != 0; rest &= rest - 1) {
    const Address field = object.begin + static_cast<Bytes>(63 - std::countr_zero(rest)) * sizeof(Word);
    if (field < object.end) abi::gleaner_libgc_mark(Address(field.load()));
  }
}

void mark_object(Object object) {
  const KindInfo& info = info_of(object.kind);
  // GC_mark_and_push puts nothing on this stack, so it holds only what a procedure pushes by hand.
  std::array<MarkEntry, 1024> entries;
  MarkEntry* const bottom = entries.data();
  bottom[1] = {object.start.as<Word>(), info.descriptor + (info.adds_size ? Bytes{object.size} : 0)};
  for (MarkEntry* top = bottom + 1; top > bottom;) {
    const Address start = Address::of(top->start);
    Word descriptor = top->descriptor;
    --top;
    while (form_of(descriptor) == Form::per_object) descriptor = real_descriptor(start, descriptor);
    if (form_of(descriptor) != Form::procedure) {
      mark_plainly({start, object.range().contains(start) ? object.range().end : Address(~Word{0})}, descriptor);
      continue;
    }
    const MarkProcedure procedure = kinds.procedures[(descriptor >> kFormBits) % kinds.procedures.size()];
    if (procedure == nullptr) fail("a descriptor names a mark procedure that was never registered");
    top = procedure(start.as<Word>(), top, bottom + entries.size(), descriptor >> (kFormBits + kProcedureBits));
    if (top >= bottom + entries.size()) fail("a mark procedure overflowed its stack");
  }
}

/// Objects come from each thread's own runs, so these lists stay empty unless the program fills them.
GLEANER_EXPORT void** GC_new_free_list() {
  void* lists = allocate(Kind::uncollectable, kFreeListsPerKind * sizeof(void*));
  if (lists == nullptr) fail("GC_new_free_list: out of memory");
  return static_cast<void**>(lists);
}
/// Objects of every kind start zeroed, whether or not the program asks for that.
GLEANER_EXPORT unsigned GC_new_kind(void** /*free_lists*/, Word descriptor, int adds_size, int /*clears*/) {
  return number_of(add_kind({layout_for(descriptor, adds_size != 0), descriptor, adds_size != 0}));
}
GLEANER_EXPORT unsigned GC_new_proc(MarkProcedure procedure) { return add_procedure(procedure); }

// The caller of these holds the allocation lock, which the plain forms allow too.
GLEANER_EXPORT_ALIAS("GC_new_free_list") void** GC_new_free_list_inner();
GLEANER_EXPORT_ALIAS("GC_new_kind") unsigned GC_new_kind_inner(void**, Word, int, int);
GLEANER_EXPORT_ALIAS("GC_new_proc") unsigned GC_new_proc_inner(MarkProcedure);

GLEANER_EXPORT MarkEntry* GC_mark_and_push(void* object, MarkEntry* top, MarkEntry* /*limit*/, void** /*source*/) {
  abi::gleaner_libgc_mark(Address::of(object));
  return top;
}

GLEANER_EXPORT void GC_register_describe_type_fn(int kind, decltype(KindInfo::describe) describe) {
  const AllocationLocked locked;
  info_of(kind_numbered(kind)).describe = describe;
}

}  // namespace gleaner::libgc
