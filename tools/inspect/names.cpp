#include "tools/inspect/names.hpp"

#include "platform/frames.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

using wire::Label;
namespace link = wire::link;

std::string doubtful(const std::string& reason) { return std::string(mark::kDoubtful) + reason + ")"; }

std::string reference_name(const std::string& where, const Field& field, std::uint32_t links) {
  return (where.empty() ? "" : where + " ") + Names::mark_of(field, links);
}

bool is_library(const Location& place) {
  return place.file.starts_with("/usr/include/") || place.file.find("/include/c++/") != std::string::npos ||
         place.module.starts_with("libc.so") || place.module.starts_with("libstdc++") ||
         (place.line == 0 &&
          place.function.substr(0, place.function.find_first_of("<(")).find("std::") != std::string::npos);
}

}  // namespace

std::string Names::mark_of(const Field& field, std::uint32_t links) {
  if ((links & link::kDeclared) != 0) return std::string(mark::kDeclared);
  if ((links & link::kBefore) != 0) return doubtful("points just before it");
  if (field.kind == Field::Kind::pointer) return std::string(mark::kPointer);
  if (field.kind == Field::Kind::number) return doubtful("its type is " + field.type);
  if ((links & link::kUnaligned) != 0) return doubtful("unaligned");
  if ((links & link::kTagged) != 0) return doubtful("its top bits are set");
  return ((links & link::kInterior) != 0 ? "into its middle " : "") + std::string(mark::kAmbiguous);
}

/// Empty if it is not known.
std::string Names::type_name(const Capture::Label& label) {
  constexpr std::string_view kTable = "_ZTV";
  if ((label.flags & Label::kDynamic) == 0) return (label.flags & Label::kMalloc) != 0 ? "" : std::string(label.name);
  if (!label.name.empty()) return demangle(label.name, true);
  const Symbols::Symbol* table = symbols_.symbol_at(label.virtual_table);
  return table != nullptr && std::string_view(table->name).starts_with(kTable)
             ? demangle(table->name + kTable.size(), true)
             : "";
}

const std::string& Names::of_label(std::uint32_t number) {
  std::string& name = labels_[number];
  if (!name.empty()) return name;
  const Capture::Label& label = capture_.labels[number];
  name = type_name(label);
  if (!name.empty()) return name += (label.flags & (Label::kArray | Label::kDynamic)) == Label::kArray ? "[]" : "";
  if (label.site != 0) return name = "malloc in " + of_site(label.site);
  name = !label.name.empty() ? label.name : (label.flags & Label::kMalloc) != 0 ? "malloc" : "collected";
  return name += label.slot_size != 0 ? format(" (%zu-byte blocks)", label.slot_size) : " (large blocks)";
}

std::string Names::of_site(std::uint32_t site) {
  std::vector<Location> callers = symbols_.locate_callers(capture_.sites[site].callers);
  remove_wrappers(callers);
  const auto own = std::ranges::find_if_not(callers, is_library);
  return callers.empty() ? "an unknown place" : (own != callers.end() ? *own : callers.front()).text(false);
}

std::string Names::of_thread(pid_t id) const {
  const auto thread = std::ranges::find(capture_.threads, id, &wire::Thread::id);
  std::string name = std::string(kThreadRoot) + std::to_string(id);
  if (thread != capture_.threads.end()) name.append(" \"").append(text_in(thread->name)).append("\"");
  return name;
}

Field Names::field_of(std::uint32_t label_number, Bytes offset) {
  const Capture::Label& label = capture_.labels[label_number];
  const std::string type = type_name(label);
  if (type.empty()) return {};
  if ((label.flags & Label::kDynamic) != 0) return fields_.in_type(type, 0, offset);
  if ((label.flags & Label::kArray) == 0) {
    // What lies beyond the type is a trailing array.
    return offset < label.element_size ? fields_.in_type(type, label.element_size, offset) : Field{};
  }
  Field field = fields_.in_type(type, label.element_size, offset % label.element_size);
  field.path.insert(0, format("[%zu]", offset / label.element_size));
  return field;
}

const Walk& Names::walk_of(pid_t thread) {
  Walk& walk = walks_[thread];
  const auto found = std::ranges::find(capture_.threads, thread, &wire::Thread::id);
  if (walk.frames.empty())
    walk = walk_stack(capture_, symbols_, found != capture_.threads.end() ? *found : wire::Thread{});
  return walk;
}

Names::Place Names::in_thread(const wire::Root& root) {
  const Walk& walk = walk_of(root.thread);
  const std::string thread = of_thread(root.thread);
  const auto in_frame = [&](std::size_t frame, const std::string& where) {
    const std::string place = symbols_.locate(walk.frames[frame].code).back().text(false);
    return Place{format("%s, frame #%zu ", thread.c_str(), frame) + place, reference_name(where, {}, root.links),
                 frame};
  };
  if (root.kind == runtime::RootKind::registers) {
    const auto live = std::ranges::find(walk.live, root.word, &Walk::Register::value);
    if (live != walk.live.end()) return in_frame(live->frame, live->name);
    return {thread + ", other registers", doubtful("a vector register, a call's argument, or a sum of registers"), {}};
  }
  if (const auto saved = walk.saved.find(root.where); saved != walk.saved.end())
    return in_frame(saved->second.frame, saved->second.name);
  for (std::size_t frame = 0; frame < walk.frames.size(); ++frame) {
    const Range stack = walk.frames[frame].stack;
    if (stack.contains(root.where)) return in_frame(frame, format("sp+%zu", root.where - stack.begin));
  }
  if (std::ranges::any_of(walk.in_runtime, [&](Range stack) { return stack.contains(root.where); }))
    return {thread + ", in the runtime's frames", doubtful("a call's argument, or a stale word"), {}};
  const Address pointer = walk.frames.front().stack.begin;
  if (pointer - root.where <= platform::kRedZone && walk.in_runtime.empty())
    return in_frame(0, format("sp-%zu", pointer - root.where));
  if (root.where < pointer) return {thread + ", below its stack pointer", doubtful("probably a dead frame"), {}};
  return {thread + ", thread-locals and outer frames", reference_name("", {}, root.links), {}};
}

Names::Place Names::in_mapping(const wire::Root& root) {
  // More elements than this share a name, or a table of pointers would need one for each.
  constexpr Bytes kNamedBytes = 64_KiB;
  const Symbols::Module* module = symbols_.module_at(root.where);
  if (const Symbols::Symbol* symbol = symbols_.symbol_at(root.where)) {
    const Bytes offset = root.where - symbol->range.begin;
    const Field field = fields_.in_variable(symbol->range.begin, offset);
    const std::string where = offset >= kNamedBytes                ? "[...]"
                              : !field.path.empty() || offset == 0 ? field.path
                                                                   : format("+%zu", offset);
    return {std::string(kGlobalRoot) + demangle(symbol->name) + " in " + std::string(base_name(module->path)),
            reference_name(where, field, root.links),
            {}};
  }
  const Capture::Mapping* mapping = capture_.mapping_at(root.where);
  const Range range = module != nullptr ? module->range : mapping != nullptr ? mapping->range : Range{};
  const Bytes offset = root.where - range.begin;
  const std::string reference =
      reference_name(module != nullptr || offset < kNamedBytes ? format("+0x%zx", offset) : "[...]", {}, root.links);
  if (module != nullptr)
    return {std::string(kGlobalRoot) + "with no symbol in " + std::string(base_name(module->path)), reference, {}};
  const std::string_view name = mapping != nullptr && !mapping->name.empty() ? mapping->name : "(anonymous)";
  return {"mapping " + hex(range.begin) + "-" + hex(range.end) + " " + std::string(name), reference, {}};
}

Names::Place Names::of_root(const wire::Root& root) {
  if (root.keeper == wire::Keeper::destructor_queue) return {"(waiting for their destructors)", "queued", {}};
  if (root.keeper == wire::Keeper::uncollectable) return {"(uncollectable blocks)", "kept", {}};
  if (root.keeper == wire::Keeper::unreachable_malloc)
    return {"(malloc blocks that nothing reaches: leaked, or held by hidden pointers)", "kept", {}};
  if (root.kind == runtime::RootKind::kernel)
    return {"the kernel (epoll data, signal values, thread descriptors)", reference_name("", {}, root.links), {}};
  return root.thread != 0 ? in_thread(root) : in_mapping(root);
}

}  // namespace gleaner::tools::inspect
