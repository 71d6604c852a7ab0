// Boehm's descriptors, which say where the pointers in an object are, and the kinds of object that have one.
#pragma once

#include "compat/layer.hpp"

namespace gleaner::libgc {

/// The lowest two bits of a descriptor.
enum class Form : std::uint8_t {
  /// The descriptor is the number of leading bytes that may hold pointers.
  length,
  /// Each higher bit stands for a word that may be a pointer, the highest for the first.
  bitmap,
  /// Above these bits come the number of a mark procedure, and then its last argument.
  procedure,
  /// The rest is the offset of the real descriptor, in the object or, if negative, in what its first word points at.
  per_object,
};
inline constexpr unsigned kFormBits = 2, kProcedureBits = 6, kBitmapWords = 64 - kFormBits;
inline constexpr Word kFormMask = (1U << kFormBits) - 1;

constexpr Form form_of(Word descriptor) { return static_cast<Form>(descriptor & kFormMask); }
constexpr Word make_descriptor(Form form, Word rest) { return rest | static_cast<Word>(form); }
constexpr Word procedure_descriptor(unsigned procedure, Word argument) {
  return make_descriptor(Form::procedure, (argument << kProcedureBits | procedure) << kFormBits);
}
/// The real descriptor lies `offset` bytes into what the object's first word points at.
constexpr Word indirect_descriptor(Bytes offset) { return make_descriptor(Form::per_object, -(offset + 0x10)); }

/// Boehm's headers call this opaque, but some mark procedures push such entries themselves.
struct MarkEntry {
  Word* start;
  Word descriptor;
};
/// `top` is the last entry in use, and the procedure gives the new one.
using MarkProcedure = MarkEntry* (*)(Word* object, MarkEntry* top, MarkEntry* limit, Word argument);

struct KindInfo {
  abi::Layout layout = abi::Layout::pointer_free;
  Word descriptor = 0;
  /// Each object's size is added to `descriptor`.
  bool adds_size = false;
  int (*disclaim)(void* object) = nullptr;
  void (*describe)(void* object, char* text) = nullptr;
};

/// The allocation lock guards the writes to it.
KindInfo& info_of(Kind kind);
Kind add_kind(const KindInfo& info);
unsigned add_procedure(MarkProcedure procedure);
void set_procedure(int number, MarkProcedure procedure);
/// Marks what a length or a bitmap selects among the words of `object`.
void mark_plainly(Range object, Word descriptor);

}  // namespace gleaner::libgc
