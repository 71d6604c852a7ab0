#include "platform/frame_rule.hpp"

#include <dlfcn.h>

#include <array>
#include <span>

#include "platform/x86_64/abi.hpp"

namespace gleaner::platform {
namespace {

// These are DWARF's numbers for pointer encodings and call frame instructions.
constexpr std::uint8_t kUnsigned4 = 0x03, kRelativeToField = 0x1b, kRelativeToHeader = 0x3b;
enum Instruction : std::uint8_t {
  kNop = 0x00,
  kAdvance1 = 0x02,
  kAdvance2 = 0x03,
  kAdvance4 = 0x04,
  kUndefined = 0x07,
  kRemember = 0x0a,
  kRecall = 0x0b,
  kDefineFrame = 0x0c,
  kDefineFrameRegister = 0x0d,
  kDefineFrameOffset = 0x0e,
  kArgumentsSize = 0x2e,
  // These three keep an operand in their low six bits.
  kAdvance = 0x40,
  kSaved = 0x80,
  kRestore = 0xc0,
};
constexpr std::uint8_t kOperandBits = 0x3f;

/// Reads forward through a readable range. Past its end it gives zeros, and failed() holds.
class Reader {
 public:
  explicit Reader(Range range) : rest_(range) {}

  Range take(Bytes size) {
    failed_ |= size > rest_.size();
    if (failed_) return rest_ = {};
    rest_.begin += size;
    return {rest_.begin - size, rest_.begin};
  }
  template <class T>
  T fixed() {
    T value{};
    if (const Range bytes = take(sizeof value); !bytes.empty()) std::memcpy(&value, bytes.begin.as(), sizeof value);
    return value;
  }
  std::uint8_t byte() { return fixed<std::uint8_t>(); }
  Word leb128() {
    Word value = 0;
    for (unsigned shift = 0;; shift += 7) {
      const std::uint8_t next = byte();
      value |= Word{next & 0x7fU} << (shift % 64);
      if (next < 0x80) return value;
    }
  }
  Address relative() {
    const Address field = rest_.begin;
    return field + static_cast<Bytes>(fixed<std::int32_t>());
  }
  [[nodiscard]] Range rest() const { return rest_; }
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  Range rest_;
  bool failed_ = false;
};

/// Gives a reader for the body of the record at `address`. That is an FDE, which describes one function, or a CIE,
/// which holds what several FDEs share.
Reader open_record(Address address, Readable readable_from) {
  Reader reader(readable_from(address));
  return Reader(reader.take(reader.fixed<std::uint32_t>()));
}

/// Searches the sorted table in .eh_frame_hdr for the last FDE that starts at or before `code`.
Address find_description(Address code, Readable readable_from) {
  struct Entry {
    std::int32_t function;
    std::int32_t description;
  };
  dl_find_object object{};
  if (_dl_find_object(code.as(), &object) != 0) return {};
  const Address header = Address::of(object.dlfo_eh_frame);
  Reader reader(readable_from(header));
  using Formats = std::array<std::uint8_t, 4>;
  if (reader.fixed<Formats>() != Formats{1, kRelativeToField, kUnsigned4, kRelativeToHeader}) return {};
  reader.relative();
  const Range bytes = reader.take(reader.fixed<std::uint32_t>() * sizeof(Entry));
  const std::span table(bytes.begin.as<const Entry>(), bytes.size() / sizeof(Entry));
  const auto after = std::partition_point(
      table.begin(), table.end(), [&](Entry entry) { return header + static_cast<Bytes>(entry.function) <= code; });
  return after == table.begin() ? Address() : header + static_cast<Bytes>(after[-1].description);
}

/// Gives the initial instructions of a CIE, if it has the usual shape. That of a signal frame does not.
std::optional<Range> common_instructions(Reader common) {
  if (common.fixed<std::uint32_t>() != 0 || common.byte() != 1 || common.byte() != 'z') return {};
  Reader letters = common;
  while (common.byte() != 0) {
  }
  if (common.byte() != abi::kCodeAlignment || common.byte() != abi::kDataAlignment ||
      common.byte() != abi::kReturnAddressColumn)
    return {};
  Reader data(common.take(common.leb128()));
  for (std::uint8_t letter = letters.byte(); letter != 0; letter = letters.byte()) {
    const std::uint8_t encoding = data.byte();
    if (letter == 'P' && (encoding & 7) == kUnsigned4) {
      data.take(4);
    } else if (letter == 'R') {
      if (encoding != kRelativeToField || letters.byte() != 0) return {};
      return common.rest();
    } else if (letter != 'L') {
      return {};
    }
  }
  return {};
}

class Interpreter {
 public:
  Interpreter(Range function, Address target) : location_(function.begin), target_(target) { row_.function = function; }

  bool run(Range instructions) {
    Reader reader(instructions);
    while (!reader.rest().empty() && location_ <= target_) {
      if (!step(reader) || reader.failed()) return false;
    }
    return true;
  }
  [[nodiscard]] const FrameRule& row() const { return row_; }

 private:
  bool step(Reader& reader) {
    const std::uint8_t code = reader.byte();
    const Word operand = code & kOperandBits;
    switch (code > kOperandBits ? code - operand : code) {
      case kNop:
        return true;
      case kArgumentsSize:
        reader.leb128();
        return true;
      case kAdvance:
        return advance(operand);
      case kAdvance1:
        return advance(reader.byte());
      case kAdvance2:
        return advance(reader.fixed<std::uint16_t>());
      case kAdvance4:
        return advance(reader.fixed<std::uint32_t>());
      case kSaved:
        return save(operand, reader.leb128() * sizeof(Word));
      case kRestore:
        return save(operand, 0);
      case kUndefined:
        return row_.outermost = reader.leb128() == abi::kReturnAddressColumn;
      case kRemember:
        if (depth_ == remembered_.size()) return false;
        remembered_[depth_++] = row_;
        return true;
      case kRecall:
        if (depth_ == 0) return false;
        row_ = remembered_[--depth_];
        return true;
      case kDefineFrame:
        return set_base(reader.leb128()) && set_size(reader.leb128());
      case kDefineFrameRegister:
        return set_base(reader.leb128());
      case kDefineFrameOffset:
        return set_size(reader.leb128());
      default:
        return false;
    }
  }
  bool advance(Bytes distance) {
    location_ += distance;
    return true;
  }
  bool save(Word column, Bytes depth) {
    if (column == abi::kFramePointerColumn) row_.frame_pointer_depth = depth;
    return column != abi::kStackPointerColumn && (column != abi::kReturnAddressColumn || depth == sizeof(Word));
  }
  bool set_base(Word column) {
    row_.from_frame_pointer = column == abi::kFramePointerColumn;
    return column == abi::kFramePointerColumn || column == abi::kStackPointerColumn;
  }
  bool set_size(Bytes size) {
    row_.frame_size = size;
    return true;
  }

  FrameRule row_;
  std::array<FrameRule, 4> remembered_;
  std::size_t depth_ = 0;
  Address location_;
  Address target_;
};

}  // namespace

std::optional<FrameRule> find_frame_rule(Address code, Readable readable_from) {
  Reader description = open_record(find_description(code, readable_from), readable_from);
  const Address link = description.rest().begin;
  const std::optional<Range> initial =
      common_instructions(open_record(link - description.fixed<std::uint32_t>(), readable_from));
  const Address begin = description.relative();
  const Range function = Range::sized(begin, description.fixed<std::uint32_t>());
  description.take(description.leb128());
  if (!initial || description.failed() || !function.contains(code) || readable_from(begin).end < function.end)
    return {};
  Interpreter interpreter(function, code);
  if (!interpreter.run(*initial) || !interpreter.run(description.rest())) return {};
  return interpreter.row();
}

std::optional<FrameRule> find_frame_rule(Address code, const Mappings& mappings) {
  return find_frame_rule(code, [&](Address address) { return mappings.readable_from(address); });
}

bool step_to_caller(const FrameRule& rule, Range readable, Position& position) {
  const Address top = (rule.from_frame_pointer ? position.frame : position.stack) + rule.frame_size;
  if (top <= position.stack || top > readable.end || top <= readable.begin) return false;
  if (std::max(rule.frame_pointer_depth, sizeof(Word)) > top - readable.begin) return false;
  const Address frame =
      rule.frame_pointer_depth != 0 ? Address((top - rule.frame_pointer_depth).load()) : position.frame;
  position = {Address((top - sizeof(Word)).load()), top, frame, false};
  return true;
}

}  // namespace gleaner::platform
