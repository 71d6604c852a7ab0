// The random operations on a graph. None draws on the generator in a way that depends on when collections happen.
#include <unistd.h>

#include "tools/stress/graph.hpp"

namespace gleaner::stress {

/// The end of a random walk from a root. Long walks are the likeliest, so objects near the roots grow old.
Graph::Place Graph::pick_place() {
  Place place{nullptr, static_cast<unsigned>(random_() % kRoots)};
  for (auto steps = random_() % 256 == 0 ? random_() % 4 : 4 + random_() % 12; steps > 0; --steps) {
    Node* next = read(place);
    if (next == nullptr) break;
    place = {next, random_() % 32 == 0 ? kAttached : static_cast<unsigned>(random_() % kEdges)};
  }
  return place;
}

Node* Graph::create() {
  const Birth birth = make_node(++last_id_, random_);
  shadows_[last_id_].destruction = birth.destruction;
  return birth.node;
}

/// Puts a new object, or a new cycle of two, in the middle of an edge.
void Graph::insert() {
  const Place place = pick_place();
  Node* node = create();
  write({node, 0}, read(place));
  if (random_() % 4 == 0) {
    Node* partner = create();
    write({partner, 1}, node);
    write({node, 2}, partner);
  }
  write(place, node);
}

/// Copies or moves a pointer. Moving one into an object that is already marked is what concurrent marking must catch.
void Graph::transfer() {
  const Place from = pick_place();
  const Place to = pick_place();
  Node* target = read(from);
  if (random_() % 4 != 0) write(from, read(to));
  write(to, target);
}

/// For a while, only this frame holds a part of the graph.
void Graph::hold_on_stack() {
  const Place place = pick_place();
  Node* held = read(place);
  write(place, nullptr);
  for (auto chains = random_() % 16; chains > 0; --chains) check_chain(make_chain(32));
  if (held != nullptr) held->check(held->id());
  write(place, held);
}

/// read(2) stores the only pointer to a new object into an older one.
void Graph::write_through_kernel() {
  const Place place = pick_place();
  Node** slot = place.owner != nullptr && place.index != kAttached ? place.owner->raw_edge(place.index) : nullptr;
  if (slot == nullptr) return;
  Node* node = create();
  write({node, 0}, read(place));
  if (::write(pipe_[1], &node, sizeof node) != sizeof node || ::read(pipe_[0], slot, sizeof node) != sizeof node) {
    fail("a system call on a heap object failed: " + std::generic_category().message(errno));
  }
  shadow_of(place) = node->id();
  keep_alive(node);
}

void Graph::replace_owned() {
  Owned& owned = owned_[random_() % kRing];
  if (Node* node = std::exchange(owned.birth.node, nullptr)) {
    node->check(node->id());
    gc_delete(node);
    if (owned.birth.destruction.outstanding()) fail("gc_delete did not run the destructor");
    if (owned.watcher.get() != nullptr) fail("a weak reference outlived gc_delete");
  }
  owned.birth = make_node(++last_id_, random_);
  owned.watcher = owned.birth.node;
}

void Graph::watch() {
  Node* node = pick_place().owner;
  if (node == nullptr) return;
  Shadow& shadow = shadows_.at(node->id());
  check_lifetime(node, shadow);
  shadow.watcher = node;
  shadow.watched = true;
  if (shadow.reclamation.issued()) return;
  shadow.reclamation = Ticket::issue();
  when_reclaimed(node, [ticket = shadow.reclamation] { ticket.redeem(); });
}

/// What get() gives must stay whole, even if the marker had passed it by.
void Graph::use_references() {
  const std::size_t index = random_() % kRing;
  if (Node* chain = soft_chains_[index].get()) check_chain(chain);
  if (rescued_[index] != nullptr) check_chain(rescued_[index]);
  rescued_[index] = weak_chains_[index].get();
  if (random_() % 2 == 0) weak_chains_[index] = make_chain(6);
  if (random_() % 16 == 0) soft_chains_[index] = make_chain(6);
}

void Graph::mutate(unsigned operations) {
  for (; operations > 0; --operations) {
    switch (random_() % 32) {
      case 0 ... 5:
        transfer();
        break;
      case 6:
        write(pick_place(), nullptr);
        break;
      case 7 ... 8:
        hold_on_stack();
        break;
      case 9:
        write_through_kernel();
        break;
      case 10:
        replace_owned();
        break;
      case 11 ... 12:
        watch();
        break;
      case 13:
        use_references();
        break;
      case 14:
        if (Node* node = pick_place().owner) node->refill(random_() % 300);
        break;
      default:
        insert();
    }
  }
  if (last_id_ - last_audited_id_ > size_) audit();
}

}  // namespace gleaner::stress
