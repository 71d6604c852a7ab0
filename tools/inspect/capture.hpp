// A capture from the runtime, checked and indexed. Its large arrays stay in the file.
#pragma once

#include <span>
#include <vector>

#include "runtime/base/wire.hpp"
#include "tools/inspect/files.hpp"

namespace gleaner::tools::inspect {

/// Held open, since the process, or the thread that they were found through, may end. Empty for a capture in a file.
struct ProcessFiles {
  Descriptor root;
  Descriptor executable;
};

class Capture {
 public:
  struct Mapping : wire::Mapping {
    std::string_view name;
  };
  struct Label : wire::Label {
    std::string_view name;
  };
  struct Site : wire::Site {
    std::span<const Address> callers;
  };
  struct Memory {
    Address start;
    std::string_view bytes;
  };
  template <class Item>
  using Batches = std::vector<std::span<const Item>>;

  static bool recognises(std::string_view text);
  explicit Capture(MappedFile file, ProcessFiles process_files = {});

  [[nodiscard]] const Mapping* mapping_at(Address address) const;
  /// "server (1234)".
  [[nodiscard]] std::string title() const;

  ProcessFiles files;
  wire::Header header{};
  std::vector<Mapping> mappings;
  std::vector<wire::Thread> threads;
  std::vector<Memory> stacks;
  std::vector<Label> labels;
  std::vector<Site> sites;
  Batches<wire::Root> roots;
  Batches<wire::Node> nodes;
  Batches<wire::Edge> edges;
  /// What the file holds after the capture's end.
  std::string_view appendix;
  std::uint64_t node_count = 0, edge_count = 0;

 private:
  void add(wire::Chunk kind, std::string_view payload);
  void check() const;
  void require(bool condition) const;

  MappedFile file_;
};

}  // namespace gleaner::tools::inspect
