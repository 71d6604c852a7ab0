// Says what each object is: its type, or for a malloc block its dynamic type, its site or just its size.
// It lives within one pause.
#pragma once

#include <span>
#include <string_view>

#include "collectors/phases/scan.hpp"
#include "platform/mappings.hpp"
#include "runtime/base/index_table.hpp"
#include "runtime/base/wire.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::collectors {

class Labels {
 public:
  struct Entry {
    const runtime::SlotClass* slot_class;
    std::string_view name;
    wire::Label label;
  };

  explicit Labels(const platform::Mappings& mappings) : mappings_(mappings) {}
  ~Labels() { by_key_.reset(); }
  Labels(const Labels&) = delete;
  Labels& operator=(const Labels&) = delete;

  std::uint32_t number_of(const Slot& slot);
  /// The same, and adds the object to its label's totals.
  std::uint32_t count(const Slot& slot);
  [[nodiscard]] std::span<const Entry> all() const { return entries_.span(); }

 private:
  /// What a first word turned out to be.
  struct Verdict {
    Address word;
    bool is_table;
    std::string_view name;
  };

  [[nodiscard]] Range image_from(Address address) const;
  [[nodiscard]] Address image_word(Address address) const;
  [[nodiscard]] std::string_view name_in(Address type_information) const;
  const Verdict& judge(Address word);

  const platform::Mappings& mappings_;
  platform::ScopedVector<Entry> entries_;
  runtime::IndexTable by_key_;
  std::uint32_t last_ = 0;
  std::array<Verdict, 512> verdicts_{};
};

}  // namespace gleaner::collectors
