// Boehm's C++ interface: libgccpp's operator new, the gc and gc_cleanup bases, and the allocators.
#include <gc/gc_allocator.h>
#include <gc/gc_cpp.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace {

int destroyed = 0;

struct Leaf : gc {
  explicit Leaf(int number) : value(number) {}
  int value;
};

struct Cleaned : gc_cleanup {
  ~Cleaned() override { destroyed += name.size() == 100 ? 1 : 0; }
  std::string name = std::string(100, 'x');
};

void* refuse(std::size_t /*bytes*/) { throw std::bad_alloc(); }

bool throws_through_the_library() {
  GC_set_warn_proc(GC_ignore_warn_proc);
  GC_set_oom_fn(refuse);
  try {
    GC_reachable_here(GC_MALLOC(std::size_t{1} << 60));
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

}  // namespace

int main() {
  constexpr int kCount = 20000;
  GC_INIT();
  std::vector<Leaf*> plain;  // libgccpp makes its memory uncollectable, and so scanned.
  std::vector<Leaf*, traceable_allocator<Leaf*>> traced;
  std::map<int, Leaf*, std::less<>, gc_allocator<std::pair<const int, Leaf*>>> collected;
  for (int i = 0; i < kCount; ++i) {
    plain.push_back(new Leaf(i));
    traced.push_back(new Leaf(i));
    collected[i] = new (UseGC) Leaf(i);
    if (i % 2 != 0) collected.erase(i - 1);
    GC_reachable_here(new Cleaned);
    if (i % 5000 == 0) GC_gcollect();
  }
  delete new Cleaned;
  GC_gcollect();
  int intact = 0;
  for (int i = 1; i < kCount; i += 2)
    intact += plain[i]->value == i && traced[i]->value == i && collected[i]->value == i;
  std::printf("intact %d, destroyed %s, plain new %s, bad_alloc %s\n", intact,
              destroyed > kCount - 100 && destroyed <= kCount + 1 ? "most" : "few",
              GC_base(plain.data()) != nullptr ? "ours" : "foreign", throws_through_the_library() ? "caught" : "lost");
}
