// Each macro makes a declaration that must be refused with a readable message. With none, it compiles.

#include <gleaner/allocate.hpp>

struct Other {
  Other* link;
};

#ifdef UNION
union Node {
#else
struct Node {
#endif
  Node* next;
  int count;
#if defined(NOT_A_MEMBER)
  using gc_fields = gleaner::fields<3>;
#elif defined(NOT_A_POINTER)
  using gc_fields = gleaner::fields<&Node::next, &Node::count>;
#elif defined(SMART_POINTER)
std::unique_ptr<int> owned;
using gc_fields = gleaner::fields<&Node::owned>;
#elif defined(FOREIGN_MEMBER)
using gc_fields = gleaner::fields<&Other::link>;
#elif defined(NOT_FIELDS)
using gc_fields = Node*;
#else
using gc_fields = gleaner::fields<&Node::next>;
#endif
};

Node* make_node() { return gleaner::gc_new<Node>(); }
