#include "inspect/labels.hpp"

#include <dlfcn.h>

#include "platform/text.hpp"
#include "runtime/allocation/sites.hpp"

namespace gleaner::collectors {

using runtime::mix;
using wire::Label;

/// The readable memory from `address` on, if it is part of a loaded file. A read of any other mapping might fault.
Range Labels::image_from(Address address) const {
  const platform::Mapping* mapping = mappings_.find(address);
  dl_find_object object;
  const bool loaded = mapping != nullptr && mapping->inode != 0 && _dl_find_object(address.as(), &object) == 0;
  return loaded ? mappings_.readable_from(address) : Range{};
}

Address Labels::image_word(Address address) const {
  return Address(image_from(address).size() >= sizeof(Word) ? address.load() : 0);
}

/// In the Itanium ABI, a std::type_info is a virtual table and then a name.
std::string_view Labels::name_in(Address type_information) const {
  constexpr Bytes kLongest = 4_KiB;
  const Range text = image_from(image_word(type_information + sizeof(Word)));
  if (text.empty()) return {};
  return {text.begin.as<char>(), strnlen(text.begin.as<char>(), std::min(text.size(), kLongest))};
}

/// Before a complete object's virtual table come a zero and its type information, which is null without RTTI.
const Labels::Verdict& Labels::judge(Address word) {
  Verdict& verdict = verdicts_[mix(0, word.value()) % verdicts_.size()];
  if (verdict.word == word) return verdict;
  verdict = {word, false, {}};
  const Address prefix = word - 2 * sizeof(Word);
  if (image_from(prefix).size() < 2 * sizeof(Word) || prefix.load() != 0) return verdict;
  if (const Address information = image_word(word - sizeof(Word))) {
    const std::string_view kind = name_in(image_word(image_word(information) - sizeof(Word)));
    verdict.is_table = platform::has_prefix(kind, "N10__cxxabiv1");
    if (verdict.is_table) verdict.name = name_in(information);
  } else if (const platform::Mapping* code = mappings_.find(image_word(word))) {
    verdict.is_table = (code->protection & PROT_EXEC) != 0;
  }
  return verdict;
}

std::uint32_t Labels::number_of(const Slot& slot) {
  const runtime::SlotClass& slot_class = runtime::class_of(slot.block);
  const runtime::Type& type = *slot_class.type;
  const Verdict* dynamic = nullptr;
  if (type.is_explicit() || type.has(detail::self_arming) || (type.element_size == 1 && type.has(detail::scanned))) {
    const Address first(slot.address.load());
    if (first.value() >= kPageBytes && first.value() % sizeof(Word) == 0 && !heap.contains(first)) {
      if (const Verdict& verdict = judge(first); verdict.is_table) dynamic = &verdict;
    }
  }
  const Address table = dynamic != nullptr ? dynamic->word : Address();
  const std::uint32_t site = type.is_explicit() && dynamic == nullptr ? runtime::sites::record_of(slot).site : 0;
  const auto matches = [&](std::uint32_t number) {
    const Entry& entry = entries_[number];
    return entry.slot_class == &slot_class && entry.label.virtual_table == table && entry.label.site == site;
  };
  if (!entries_.empty() && matches(last_)) return last_;

  const auto fresh = static_cast<std::uint32_t>(entries_.size());
  last_ = by_key_.find_or_add(mix(mix(slot_class.id, table.value()), site), fresh, matches);
  if (last_ == fresh) {
    const bool is_array = type.has(detail::array) && !type.has(detail::self_arming) && !type.has(detail::has_trailing);
    const std::uint32_t flags = (type.is_explicit() ? Label::kMalloc : 0U) |
                                (dynamic != nullptr ? Label::kDynamic : 0U) | (is_array ? Label::kArray : 0U);
    entries_.push_back({&slot_class,
                        dynamic != nullptr ? dynamic->name : type.name,
                        {flags, site, slot_class.slot_size, type.element_size, table, 0, 0}});
  }
  return last_;
}

std::uint32_t Labels::count(const Slot& slot) {
  const std::uint32_t number = number_of(slot);
  ++entries_[number].label.objects;
  entries_[number].label.bytes += slot.size;
  return number;
}

}  // namespace gleaner::collectors
