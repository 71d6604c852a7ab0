#include "tools/inspect/pprof.hpp"

#include <zlib.h>

#include <cmath>

#include "tools/inspect/symbols.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

/// A protocol buffer's message.
class Message {
 public:
  Message& number(unsigned field, std::uint64_t value) { return packed(field << 3).packed(value); }
  Message& bytes(unsigned field, std::string_view value) {
    packed(field << 3 | 2).packed(value.size()).encoded += value;
    return *this;
  }
  Message& message(unsigned field, const Message& value) { return bytes(field, value.encoded); }
  /// An item of a packed list.
  Message& packed(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) encoded += static_cast<char>(value | 0x80);
    encoded += static_cast<char>(value);
    return *this;
  }

  std::string encoded;
};

// The field numbers of profile.proto.
namespace field {
enum Profile : unsigned {
  sample_type = 1,
  sample,
  mapping,
  location,
  function,
  string_table,
  time_nanos = 9,
  period_type = 11,
  period,
  default_sample_type = 14
};
enum ValueType : unsigned { type = 1, unit };
enum Sample : unsigned { location_ids = 1, values };
enum Mapping : unsigned {
  id = 1,
  memory_start,
  memory_limit,
  file = 5,
  has_functions = 7,
  has_filenames,
  has_line_numbers,
  has_inline_frames
};
enum Location : unsigned { mapping_id = 2, address, line };
enum Line : unsigned { function_id = 1, line_number };
enum Function : unsigned { name = 2, system_name, source_file };
}  // namespace field

class Profile {
 public:
  explicit Profile(const Capture& capture) : symbols_(capture) {
    intern("");
    for (const char* name : {"alloc_objects", "alloc_space", "inuse_objects", "inuse_space"})
      profile_.message(field::sample_type,
                       value_type(name, std::string_view(name).ends_with("space") ? "bytes" : "count"));
    const Message period_type = value_type("space", "bytes");
    profile_.message(field::period_type, period_type).number(field::period, capture.header.sample_interval);
    profile_.number(field::default_sample_type, intern("inuse_space"));
    profile_.number(field::time_nanos, Duration(std::chrono::system_clock::now().time_since_epoch()).count());
    for (const Symbols::Module& module : symbols_.modules()) add_mapping(module);
    for (const Capture::Site& site : capture.sites) {
      if (site.allocated.bytes != 0) add_sample(site);
    }
    profile_.encoded += strings_.encoded;
  }
  [[nodiscard]] std::string& encoded() { return profile_.encoded; }

 private:
  std::uint64_t intern(const std::string& text) {
    const auto [known, is_new] = string_numbers_.try_emplace(text, string_numbers_.size());
    if (is_new) strings_.bytes(field::string_table, valid_utf8(text));
    return known->second;
  }

  Message value_type(const char* type, const char* unit) {
    return Message().number(field::type, intern(type)).number(field::unit, intern(unit));
  }

  std::uint64_t id_of(const Symbols::Module& module) { return &module - symbols_.modules().data() + 1; }

  void add_mapping(const Symbols::Module& module) {
    Message mapping;
    mapping.number(field::id, id_of(module)).number(field::file, intern(module.path));
    mapping.number(field::memory_start, module.range.begin.value())
        .number(field::memory_limit, module.range.end.value());
    for (const unsigned flag :
         {field::has_functions, field::has_filenames, field::has_line_numbers, field::has_inline_frames})
      mapping.number(flag, 1);
    profile_.message(field::mapping, mapping);
  }

  std::uint64_t function_id(const Location& place) {
    const auto [known, is_new] =
        function_ids_.try_emplace({intern(place.function), intern(place.file)}, function_ids_.size() + 1);
    if (is_new) {
      const auto [name, file] = known->first;
      profile_.message(field::function, Message()
                                            .number(field::id, known->second)
                                            .number(field::name, name)
                                            .number(field::system_name, name)
                                            .number(field::source_file, file));
    }
    return known->second;
  }

  /// Zero for a frame of the allocator's.
  std::uint64_t location_id(Address caller) {
    const auto [known, is_new] = location_ids_.try_emplace(caller, 0);
    const std::vector<Location> places = is_new ? symbols_.locate_callers({&caller, 1}) : std::vector<Location>();
    if (places.empty()) return known->second;
    Message location;
    location.number(field::id, known->second = location_ids_.size()).number(field::address, caller.value() - 1);
    if (const Symbols::Module* module = symbols_.module_at(caller)) location.number(field::mapping_id, id_of(*module));
    for (const Location& place : places)
      location.message(field::line,
                       Message().number(field::function_id, function_id(place)).number(field::line_number, place.line));
    profile_.message(field::location, location);
    return known->second;
  }

  void add_sample(const Capture::Site& site) {
    Message locations, values;
    for (const Address caller : site.callers) {
      if (const std::uint64_t id = location_id(caller)) locations.packed(id);
    }
    for (const wire::Amount amount : {site.allocated, site.live})
      values.packed(static_cast<std::uint64_t>(std::ceil(amount.objects))).packed(amount.bytes);
    profile_.message(field::sample, Message().message(field::location_ids, locations).message(field::values, values));
  }

  Symbols symbols_;
  Message profile_, strings_;
  std::unordered_map<std::string, std::uint64_t> string_numbers_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> function_ids_;
  std::map<Address, std::uint64_t> location_ids_;
};

std::string gzip(std::string& plain) {
  constexpr int kWithGzipHeader = 16, kMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kWithGzipHeader, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = static_cast<uInt>(plain.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace

void write_profile(const Capture& capture, OutputFile& file) {
  if (capture.header.sample_interval == 0)
    throw std::runtime_error(capture.title() + " takes no samples: start it with the profile option");
  file.write(gzip(Profile(capture).encoded()));
  file.commit();
}

}  // namespace gleaner::tools::inspect
