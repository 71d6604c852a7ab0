// Objects that carry their own descriptor: those of gc_typed.h in their last word, and those of gc_gcj.h in their type.

#include <pthread.h>

#include <bit>

#include "compat/kinds.hpp"

extern "C" {
int GC_gcj_kind = 0, GC_gcj_debug_kind = 0;
}

namespace gleaner::libgc {
namespace {

using abi::Layout;

/// Heads a bitmap that does not fit in a descriptor. Its bits follow it, with the lowest first.
struct LongBitmap {
  std::size_t words;

  [[nodiscard]] Word* bits() { return reinterpret_cast<Word*>(this + 1); }
};

/// Ends the slot of an object from GC_calloc_explicitly_typed.
struct ArrayTrailer {
  Word element_descriptor;
  Bytes element_size;
  std::size_t count;
  Word descriptor;
};

bool has_bit(const Word* bitmap, std::size_t bit) { return (bitmap[bit / 64] >> bit % 64 & 1) != 0; }

void mark_element(Range element, Word descriptor) {
  if (form_of(descriptor) != Form::procedure) return mark_plainly(element, descriptor);
  LongBitmap& bitmap = *Address(descriptor >> (kFormBits + kProcedureBits)).as<LongBitmap>();
  for (std::size_t word = 0; word < std::min(bitmap.words, element.size() / sizeof(Word)); ++word) {
    if (has_bit(bitmap.bits(), word)) abi::gleaner_libgc_mark(Address((element.begin + word * sizeof(Word)).load()));
  }
}

/// `argument` is the address of a LongBitmap, or zero for an array.
MarkEntry* mark_typed(Word* start, MarkEntry* top, MarkEntry* /*limit*/, Word argument) {
  const Range object{Address::of(start), abi::gleaner_libgc_find(start).range().end};
  if (argument != 0) {
    mark_element(object, procedure_descriptor(0, argument));
    return top;
  }
  const ArrayTrailer& array = *(object.end - sizeof(ArrayTrailer)).as<ArrayTrailer>();
  for (std::size_t index = 0; index < array.count; ++index)
    mark_element(Range::sized(object.begin + index * array.element_size, array.element_size), array.element_descriptor);
  return top;
}

/// They are made at the first use, so that other programs have no custom kind.
struct TypedKind {
  pthread_once_t once = PTHREAD_ONCE_INIT;
  std::atomic<Kind> kind{Kind::foreign};
  unsigned procedure = 0;
};
constinit TypedKind typed;

Kind typed_kind() {
  pthread_once(&typed.once, [] {
    typed.procedure = add_procedure(mark_typed);
    typed.kind = add_kind({Layout::described, make_descriptor(Form::per_object, -sizeof(Word)), true});
  });
  return typed.kind;
}

/// Gives an object with `trailer` at the end of its slot. The descriptor comes last, so a pause never sees half of it.
template <class Trailer>
void* allocate_typed(Bytes bytes, const Trailer& trailer) {
  const Kind kind = typed_kind();
  // The trailer also serves as the spare byte.
  Bytes padded = 0;
  if (__builtin_add_overflow(bytes, sizeof trailer - 1 + settings.unneeded_spare, &padded)) return GC_oom_fn(bytes);
  void* memory = allocate(kind, padded);
  if (const Object object = abi::gleaner_libgc_find(memory); object.kind == kind) {
    auto* to = (object.range().end - sizeof trailer).template as<volatile Word>();
    for (const Word word : std::bit_cast<std::array<Word, sizeof trailer / sizeof(Word)>>(trailer)) *to++ = word;
  }
  return memory;
}

void* allocate_without_pointers(Bytes bytes) {
  void* object = allocate(Kind::pointer_free, bytes);
  return object != nullptr ? std::memset(object, 0, bytes) : nullptr;
}

/// Whether the descriptor selects every word of `bytes`, so that the marker can scan the object itself.
bool selects_all(Word descriptor, Bytes bytes) {
  return form_of(descriptor) == Form::length && descriptor >= round_down(bytes, sizeof(Word));
}

void* with_type(void* object, void* type) {
  if (object != nullptr) *static_cast<void**>(object) = type;
  return object;
}

Kind gcj_kind(int number) {
  if (number == 0) fail("the program must call GC_init_gcj_malloc before GC_gcj_malloc");
  return kind_numbered(number);
}

}  // namespace

bool is_typed(Kind kind) { return kind == typed.kind; }

GLEANER_EXPORT Word GC_make_descriptor(const Word* bitmap, std::size_t words) {
  while (words != 0 && !has_bit(bitmap, words - 1)) --words;
  std::size_t leading = 0;
  while (leading < words && has_bit(bitmap, leading)) ++leading;
  if (leading == words) return make_descriptor(Form::length, words * sizeof(Word));
  if (words <= kBitmapWords) {
    Word reversed = 0;
    for (std::size_t word = 0; word < words; ++word) reversed |= Word{has_bit(bitmap, word)} << (63 - word);
    return make_descriptor(Form::bitmap, reversed);
  }
  typed_kind();
  const Bytes size = round_up(words, 64) / 8;
  auto* copy = static_cast<LongBitmap*>(allocate(Kind::uncollectable_pointer_free, sizeof(LongBitmap) + size));
  if (copy == nullptr) return make_descriptor(Form::length, words * sizeof(Word));
  copy->words = words;
  std::memcpy(copy->bits(), bitmap, size);
  return procedure_descriptor(typed.procedure, Address::of(copy).value());
}

GLEANER_EXPORT void* GC_malloc_explicitly_typed(Bytes bytes, Word descriptor) {
  if (descriptor == 0) return allocate_without_pointers(bytes);
  return selects_all(descriptor, bytes) ? allocate(Kind::scanned, bytes) : allocate_typed(bytes, descriptor);
}
GLEANER_EXPORT_ALIAS("GC_malloc_explicitly_typed") void* GC_malloc_explicitly_typed_ignore_off_page(Bytes, Word);

GLEANER_EXPORT void* GC_calloc_explicitly_typed(std::size_t count, Bytes size, Word descriptor) {
  Bytes bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return GC_oom_fn(~Bytes{0});
  if (descriptor == 0 || bytes == 0) return allocate_without_pointers(bytes);
  if (selects_all(descriptor, size)) return allocate(Kind::scanned, bytes);
  typed_kind();
  return allocate_typed(bytes, ArrayTrailer{descriptor, size, count, procedure_descriptor(typed.procedure, 0)});
}

GLEANER_EXPORT void GC_init_gcj_malloc(int number, void* procedure) {
  ensure_started();
  const AllocationLocked locked;
  if (GC_gcj_kind != 0) return;
  set_procedure(number, reinterpret_cast<MarkProcedure>(procedure));
  GC_gcj_kind = static_cast<int>(add_kind({Layout::procedural, indirect_descriptor(sizeof(Word))}));
  // The argument 1 tells the procedure that the object is a debug object.
  const Word debug_descriptor = procedure_descriptor(static_cast<unsigned>(number), 1);
  GC_gcj_debug_kind =
      static_cast<int>(add_kind({procedure != nullptr ? Layout::procedural : Layout::scanned, debug_descriptor}));
}

GLEANER_EXPORT void* GC_gcj_malloc(Bytes bytes, void* type) {
  return with_type(allocate(gcj_kind(GC_gcj_kind), bytes), type);
}
GLEANER_EXPORT_ALIAS("GC_gcj_malloc") void* GC_gcj_malloc_ignore_off_page(Bytes, void*);
GLEANER_EXPORT void* GC_debug_gcj_malloc(Bytes bytes, void* type, const char* file, int line) {
  return with_type(allocate_labelled(gcj_kind(GC_gcj_debug_kind), bytes, file, line), type);
}

}  // namespace gleaner::libgc
