// The graph's reads, writes and audit. The random operations are in operations.cpp.
#include "tools/stress/graph.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "platform/units.hpp"

namespace gleaner::stress {

Graph::Graph(std::uint64_t seed, std::size_t size)
    : random_(seed),
      size_(size),
      roots_in_malloc_(kRoots),
      roots_in_array_(gc_new_array<Node*>(kRoots)),
      roots_in_mapping_(
          static_cast<Node**>(mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      rescued_(gc_new_array<Node*>(kRing)) {
  if (roots_in_mapping_ == MAP_FAILED || pipe2(pipe_.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot set up a graph");
  }
}

Graph::~Graph() {
  munmap(roots_in_mapping_, kPageBytes);
  for (const int end : pipe_) close(end);
}

Node*& Graph::root(unsigned index) {
  return std::array{roots_in_malloc_.data(), roots_in_array_, roots_in_mapping_}[index % 3][index];
}

Id& Graph::shadow_of(Place place) {
  return place.owner != nullptr ? shadows_.at(place.owner->id()).edges[place.index] : root_ids_[place.index];
}

Node* Graph::read(Place place) {
  Node* target = place.owner == nullptr     ? root(place.index)
                 : place.index == kAttached ? attached_.get(place.owner)
                                            : place.owner->edge(place.index);
  const Id expected = shadow_of(place);
  if ((target == nullptr) != (expected == 0)) {
    fail(std::string(place.owner != nullptr && place.index == kAttached ? "a weak_map entry" : "a pointer") +
         " was changed: it should lead to " + (expected != 0 ? "object " + std::to_string(expected) : "nothing"));
  }
  if (target != nullptr && target->check(expected)) ++moves_seen_;
  return target;
}

void Graph::write(Place place, Node* target) {
  shadow_of(place) = target != nullptr ? target->id() : 0;
  if (place.owner == nullptr) {
    root(place.index) = target;
  } else if (place.index != kAttached) {
    place.owner->set_edge(place.index, target);
  } else if (target != nullptr) {
    attached_.set(place.owner, target);
  } else {
    attached_.erase(place.owner);
  }
}

/// Gives the number of tickets that the reachable `node` holds.
std::size_t Graph::check_lifetime(Node* node, const Shadow& shadow) {
  const auto complain = [node](const char* what) { fail("reachable object " + std::to_string(node->id()) + what); };
  if (shadow.destruction.issued() && !shadow.destruction.outstanding()) complain(" was lost: its destructor ran");
  if (shadow.reclamation.issued() && !shadow.reclamation.outstanding()) complain(" was lost: when_reclaimed fired");
  if (shadow.watched && shadow.watcher.get() != node) complain(" was lost by a weak reference");
  return (shadow.destruction.issued() ? 1 : 0) + (shadow.reclamation.issued() ? 1 : 0);
}

std::size_t Graph::audit() {
  ++audits_;
  last_audited_id_ = last_id_;
  std::size_t tickets = 0;
  std::vector<Node*> reached;
  const auto follow = [&](Place place) {
    Node* node = read(place);
    if (node == nullptr) return;
    Shadow& shadow = shadows_.at(node->id());
    if (shadow.last_audit == audits_) return;
    if (reached.size() == size_) return write(place, nullptr);
    shadow.last_audit = audits_;
    tickets += check_lifetime(node, shadow);
    reached.push_back(node);
  };
  for (unsigned index = 0; index < kRoots; ++index) follow({nullptr, index});
  for (std::size_t next = 0; next < reached.size(); ++next) {
    for (unsigned index = 0; index <= kAttached; ++index) follow({reached[next], index});
  }

  departed_.clear();
  std::erase_if(shadows_, [&](const auto& entry) {
    const bool dead = entry.second.last_audit != audits_;
    if (dead && entry.second.watched) departed_.push_back(entry.second.watcher);
    return dead;
  });
  for (const Owned& owned : owned_) tickets += owned.birth.destruction.issued() ? 1 : 0;
  for (unsigned index = 0; index < kRing; ++index) {
    if (rescued_[index] != nullptr) check_chain(rescued_[index]);
  }
  return tickets;
}

std::size_t Graph::lingering() const {
  return std::count_if(departed_.begin(), departed_.end(), [](weak<Node> watcher) { return watcher.get() != nullptr; });
}

}  // namespace gleaner::stress
