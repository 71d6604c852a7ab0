// An unlinked file whose pages stand in for the process's own. Callers serialise their calls.
//
// The file is mapped privately, so a page that nobody has written since shows whatever the file holds now. A forked
// child inherits those mappings. So a part of the file that has been mapped may change only while is_shared() is false.
#pragma once

#include "platform/descriptor.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// Tells whether a process that was forked from this one, by any means, still has a copy of its address space.
class ForkWatch {
 public:
  /// Starts watching. Only later forks count.
  void start();
  /// Gives true also if it cannot tell.
  [[nodiscard]] bool has_copies();

 private:
  /// An empty file in memory, with a shared mapping. The kernel refuses to seal it while any process has that mapping.
  struct Token {
    KeptDescriptor file;
    Address page;

    [[nodiscard]] bool issue();
    void withdraw() const;
    [[nodiscard]] bool is_mapped_anywhere() const;
  };

  /// One token is mapped at every moment, so no fork slips between two.
  Token current_, previous_;
  bool previous_is_out_ = false;
};

class SwapFile {
 public:
  /// Gives null, or the reason why the folder cannot be used.
  const char* create(const char* folder);
  /// Takes a part of the parent's file that no other process uses. This serves a forked child that can create no file.
  [[nodiscard]] bool take_part_of_inherited();
  /// Gives false in a forked child, and once the program has closed the descriptor.
  [[nodiscard]] bool is_open() const { return file_.get() >= 0; }
  [[nodiscard]] bool is_shared() { return forks_.has_copies(); }

  /// Gives zero or a negated errno.
  [[nodiscard]] long write(Range from, Bytes offset) const;
  [[nodiscard]] bool read(Bytes offset, Range into) const;
  /// Replaces the pages in one step. The file holds their contents, and on failure they keep them.
  [[nodiscard]] bool map_over(Range pages, Bytes offset) const;
  /// Gives the space back to the file system.
  void erase(Bytes offset, Bytes size) const;

  [[nodiscard]] Bytes size_on_disk() const;
  [[nodiscard]] Bytes free_space() const;

 private:
  KeptDescriptor file_;
  /// This process's part of the file starts here.
  Bytes origin_ = 0;
  ForkWatch forks_;
};

inline bool is_all_zero(Range range) {
  return *range.begin.as<char>() == 0 && std::memcmp(range.begin.as(), (range.begin + 1).as(), range.size() - 1) == 0;
}
/// Replaces the pages by anonymous ones that read as zero.
[[nodiscard]] bool map_fresh(Range pages);

/// Anonymous pages that take the place of others a piece at a time, in order. The pieces then merge into one mapping.
class Replacement {
 public:
  explicit Replacement(Bytes size);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  /// Fills the next piece with a copy of `contents`, and moves it over `pages` in one step.
  [[nodiscard]] bool move_over(Range pages, Address contents);

 private:
  Range left_;
};

}  // namespace gleaner::platform
