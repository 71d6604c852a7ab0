#include "tools/inspect/unwinder.hpp"

#include <libunwind.h>

/// libunwind exports this for those who supply their own accessors, but declares it in no installed header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*, unw_proc_info_t*, int,
                                                  void*);

namespace gleaner::tools::inspect {
namespace {

constexpr std::size_t kMostFrames = 1 << 16;

struct RegisterName {
  const char* name;
  int in_context;
  bool callee_saved;
};
/// The registers are in the order of libunwind's numbers.
constexpr std::array<RegisterName, UNW_X86_64_RIP + 1> kRegisters{{
    {"rax", REG_RAX, false},
    {"rdx", REG_RDX, false},
    {"rcx", REG_RCX, false},
    {"rbx", REG_RBX, true},
    {"rsi", REG_RSI, false},
    {"rdi", REG_RDI, false},
    {"rbp", REG_RBP, true},
    {"rsp", REG_RSP, false},
    {"r8", REG_R8, false},
    {"r9", REG_R9, false},
    {"r10", REG_R10, false},
    {"r11", REG_R11, false},
    {"r12", REG_R12, true},
    {"r13", REG_R13, true},
    {"r14", REG_R14, true},
    {"r15", REG_R15, true},
    {"rip", REG_RIP, false},
}};

struct Remote {
  const Capture& capture;
  Symbols& symbols;
  const wire::Thread& thread;

  /// Finds a segment of the file that is loaded at `address`, and gives the file's bytes from its start.
  template <class Wanted>
  std::optional<Capture::Memory> find_segment(Address address, Wanted wanted) const {
    const Symbols::Module* module = symbols.module_at(address);
    GElf_Addr bias = 0;
    Elf* file = module != nullptr ? dwfl_module_getelf(module->handle, &bias) : nullptr;
    std::size_t size = 0;
    const char* bytes = elf_rawfile(file, &size);
    GElf_Phdr segment{};
    for (int index = 0; bytes != nullptr && gelf_getphdr(file, index, &segment) != nullptr; ++index) {
      const Range place = Range::sized(Address(segment.p_vaddr + bias), segment.p_filesz);
      if (wanted(segment.p_type, place) && segment.p_offset <= size)
        return Capture::Memory{place.begin, std::string_view(bytes, size).substr(segment.p_offset, place.size())};
    }
    return {};
  }

  [[nodiscard]] std::optional<Capture::Memory> memory_at(Address address) const {
    for (const Capture::Memory& stack : capture.stacks) {
      if (address - stack.start < stack.bytes.size()) return stack;
    }
    return find_segment(address, [&](Word type, Range place) { return type == PT_LOAD && place.contains(address); });
  }
};

int read_remote_memory(unw_addr_space_t, unw_word_t address, unw_word_t* value, int is_write, void* remote) {
  const std::optional<Capture::Memory> memory = static_cast<Remote*>(remote)->memory_at(Address(address));
  if (!memory || is_write != 0 || Address(address) - memory->start >= memory->bytes.size()) return -UNW_EINVAL;
  *value = 0;
  memory->bytes.copy(reinterpret_cast<char*>(value), sizeof *value, Address(address) - memory->start);
  return 0;
}

int read_remote_register(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int is_write, void* remote) {
  if (is_write != 0 || static_cast<std::size_t>(number) >= kRegisters.size()) return -UNW_EBADREG;
  const wire::Thread& thread = static_cast<Remote*>(remote)->thread;
  *value = thread.registers[kRegisters[number].in_context];
  // libunwind takes the first frame for an interrupted one, and a call may be the last instruction of its function.
  if (number == UNW_X86_64_RIP && thread.interrupted == 0) --*value;
  return 0;
}

int find_remote_procedure(unw_addr_space_t space, unw_word_t code, unw_proc_info_t* procedure, int needs_rules,
                          void* remote) {
  // This is the start of .eh_frame_hdr as linkers write it. Pairs of four-byte offsets follow.
  struct Index {
    std::array<std::uint8_t, 4> formats;
    std::int32_t frames;
    std::uint32_t count;
  } index{};
  const auto segment = static_cast<Remote*>(remote)->find_segment(
      Address(code), [](Word type, Range) { return type == PT_GNU_EH_FRAME; });
  if (segment) segment->bytes.copy(reinterpret_cast<char*>(&index), sizeof index);
  if (index.formats != std::array<std::uint8_t, 4>{1, 0x1b, 0x03, 0x3b}) return -UNW_ENOINFO;
  unw_dyn_info_t table{};
  table.start_ip = code;
  table.end_ip = code + 1;
  table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
  table.u.rti = {0, segment->start.value(), index.count, segment->start.value() + sizeof index};
  return UNW_OBJ(dwarf_search_unwind_table)(space, code, &table, procedure, needs_rules, remote);
}

/// A callee-saved register stays in one place through the frames that do not use it. It belongs to the last of them.
void note_registers(unw_cursor_t& cursor, const wire::Thread& thread, Walk& walk) {
  const std::size_t frame = walk.frames.size() - 1;
  for (int number = 0; number < UNW_X86_64_RIP; ++number) {
    const RegisterName& known = kRegisters[number];
    unw_save_loc_t place{};
    Word value = 0;
    if (!known.callee_saved && (frame != 0 || thread.interrupted == 0)) continue;
    if (unw_get_save_loc(&cursor, number, &place) != 0 || unw_get_reg(&cursor, number, &value) != 0) continue;
    if (place.type == UNW_SLT_MEMORY) {
      walk.saved[Address(place.u.addr)] = {known.name, value, frame};
    } else {
      std::erase_if(walk.live, [&](const Walk::Register& inner) { return inner.name == known.name; });
      walk.live.push_back({known.name, value, frame});
    }
  }
}

/// The wrappers of libc's calls, and the allocator's slow paths, are none of the program's business.
void leave_out_runtime(Symbols& symbols, Walk& walk) {
  std::vector<Frame> kept;
  std::vector<std::optional<std::size_t>> numbers;
  for (const Frame& frame : walk.frames) {
    const Symbols::Module* module = symbols.module_at(frame.code);
    const bool is_ours =
        module != nullptr && module->path.find("/libgleaner.so") != std::string::npos && &frame != &walk.frames.back();
    numbers.push_back(is_ours ? std::nullopt : std::optional(kept.size()));
    is_ours ? walk.in_runtime.push_back(frame.stack) : kept.push_back(frame);
  }
  walk.frames = std::move(kept);
  std::erase_if(walk.live, [&](const Walk::Register& live) { return !numbers[live.frame]; });
  std::erase_if(walk.saved, [&](const auto& saved) { return !numbers[saved.second.frame]; });
  for (Walk::Register& live : walk.live) live.frame = *numbers[live.frame];
  for (auto& [place, saved] : walk.saved) saved.frame = *numbers[saved.frame];
}

}  // namespace

Walk walk_stack(const Capture& capture, Symbols& symbols, const wire::Thread& thread) {
  unw_accessors_t accessors{};
  accessors.find_proc_info = find_remote_procedure;
  accessors.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
  accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; };
  accessors.access_mem = read_remote_memory;
  accessors.access_reg = read_remote_register;
  const std::unique_ptr<unw_addr_space, void (*)(unw_addr_space_t)> space(unw_create_addr_space(&accessors, 0),
                                                                          unw_destroy_addr_space);
  unw_set_caching_policy(space.get(), UNW_CACHE_GLOBAL);
  Remote remote{capture, symbols, thread};
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, space.get(), &remote) != 0) throw std::runtime_error("libunwind cannot start a walk");

  Walk walk;
  do {
    Word code = 0, pointer = 0;
    unw_get_reg(&cursor, UNW_REG_IP, &code);
    unw_get_reg(&cursor, UNW_REG_SP, &pointer);
    if (!walk.frames.empty()) {
      const Capture::Mapping* mapping = capture.mapping_at(Address(code));
      if (mapping == nullptr || (mapping->protection & PROT_EXEC) == 0) break;
      // Beyond a signal's frame may lie another stack.
      Range& inner = walk.frames.back().stack;
      if (capture.mapping_at(inner.begin) == capture.mapping_at(Address(pointer))) inner.end = Address(pointer);
      if (unw_is_signal_frame(&cursor) <= 0) --code;
    }
    walk.frames.push_back({Address(code), Range::sized(Address(pointer), 0)});
    note_registers(cursor, thread, walk);
  } while (walk.frames.size() < kMostFrames && unw_step(&cursor) > 0);
  leave_out_runtime(symbols, walk);
  return walk;
}

}  // namespace gleaner::tools::inspect
