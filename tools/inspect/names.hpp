// Puts what a capture holds into words: types, allocation sites, roots, and how sure each reference is.
#pragma once

#include "tools/inspect/fields.hpp"
#include "tools/inspect/unwinder.hpp"

namespace gleaner::tools::inspect {

/// A reference's name ends in one of these marks, so that a dump carries them too.
namespace mark {
inline constexpr std::string_view kDeclared = "(declared)", kPointer = "(pointer)", kAmbiguous = "(ambiguous)";
/// Followed by the reason to doubt that the program means it as a pointer, and ")".
inline constexpr std::string_view kDoubtful = "(ambiguous: ";
}  // namespace mark

/// Root names begin with these.
inline constexpr std::string_view kGlobalRoot = "global ", kThreadRoot = "thread ", kKeptRoot = "(";

class Names {
 public:
  struct Place {
    std::string root;
    /// Where in the root, and the mark.
    std::string reference;
    /// For a thread's root.
    std::optional<std::size_t> frame;
  };

  explicit Names(const Capture& capture) : capture_(capture), symbols_(capture), labels_(capture.labels.size()) {}

  Symbols& symbols() { return symbols_; }
  const std::string& of_label(std::uint32_t number);
  /// The innermost caller that is the program's own.
  std::string of_site(std::uint32_t site);
  std::string of_thread(pid_t id) const;
  Place of_root(const wire::Root& root);
  const Walk& walk_of(pid_t thread);
  Field field_of(std::uint32_t label, Bytes offset);
  static std::string mark_of(const Field& field, std::uint32_t links);

 private:
  std::string type_name(const Capture::Label& label);
  Place in_thread(const wire::Root& root);
  Place in_mapping(const wire::Root& root);

  const Capture& capture_;
  Symbols symbols_;
  Fields fields_{symbols_};
  std::vector<std::string> labels_;
  std::map<pid_t, Walk> walks_;
};

}  // namespace gleaner::tools::inspect
