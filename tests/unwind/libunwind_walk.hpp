// A walk of this process's frames by libunwind's remote interface, against which our own reader is checked.
#pragma once

#include <dlfcn.h>
#include <libunwind.h>

#include <cstdint>
#include <cstring>
#include <optional>

#include "platform/x86_64/registers.hpp"

/// libunwind exports this for those who supply their own accessors, but declares it in no installed header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*, unw_proc_info_t*, int,
                                                  void*);

namespace gleaner::test {

class LibunwindWalk {
 public:
  /// `start.code` is taken for an instruction that is about to run, and not for a return address.
  explicit LibunwindWalk(platform::Position start) : start_(start) { unw_init_remote(&cursor_, space(), this); }
  LibunwindWalk(const LibunwindWalk&) = delete;
  LibunwindWalk& operator=(const LibunwindWalk&) = delete;

  /// Moves to the caller, and gives its position. There is none beyond the outermost frame.
  std::optional<platform::Position> step() {
    if (unw_step(&cursor_) <= 0 || !read(UNW_REG_IP)) return {};
    return platform::Position{read(UNW_REG_IP), read(UNW_REG_SP), read(UNW_X86_64_RBP), false};
  }

  /// The current frame's function, which is empty if it has no unwind data.
  Range function() {
    unw_proc_info_t info{};
    if (find_procedure(space(), read(UNW_REG_IP).value(), &info, 0, this) != 0) return {};
    return {Address(info.start_ip), Address(info.end_ip)};
  }

 private:
  Address read(int number) {
    unw_word_t value = 0;
    unw_get_reg(&cursor_, number, &value);
    return Address(value);
  }

  static int read_memory(unw_addr_space_t, unw_word_t address, unw_word_t* value, int /*is_write*/, void* /*walk*/) {
    if (address < kPageBytes) return -UNW_EINVAL;
    std::memcpy(value, Address(address).as(), sizeof *value);
    return 0;
  }

  static int read_register(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int /*is_write*/, void* walk) {
    const platform::Position& start = static_cast<LibunwindWalk*>(walk)->start_;
    *value = 0;
    if (number == UNW_X86_64_RIP) *value = start.code.value();
    if (number == UNW_X86_64_RSP) *value = start.stack.value();
    if (number == UNW_X86_64_RBP) *value = start.frame.value();
    return 0;
  }

  static int find_procedure(unw_addr_space_t space, unw_word_t code, unw_proc_info_t* info, int needs_rules,
                            void* walk) {
    struct Header {
      std::uint32_t formats, frames, count;
    };
    dl_find_object object{};
    if (_dl_find_object(Address(code).as(), &object) != 0) return -UNW_ENOINFO;
    const auto* header = static_cast<const Header*>(object.dlfo_eh_frame);
    unw_dyn_info_t table{};
    table.start_ip = code;
    table.end_ip = code + 1;
    table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
    table.u.rti = {0, Address::of(header).value(), header->count, Address::of(header + 1).value()};
    return UNW_OBJ(dwarf_search_unwind_table)(space, code, &table, info, needs_rules, walk);
  }

  static unw_addr_space_t space() {
    static unw_addr_space* const made = [] {
      unw_accessors_t accessors{};
      accessors.find_proc_info = find_procedure;
      accessors.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
      accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; };
      accessors.access_mem = read_memory;
      accessors.access_reg = read_register;
      return unw_create_addr_space(&accessors, 0);
    }();
    return made;
  }

  platform::Position start_;
  unw_cursor_t cursor_{};
};

}  // namespace gleaner::test
