// A library whose objects are still waiting for their destructors when it is closed.
#include <atomic>
#include <gleaner/gc.hpp>

namespace {

struct PluginObject {
  std::atomic<int>* destroyed;
  ~PluginObject() { ++*destroyed; }
};

}  // namespace

extern "C" void make_objects(int count, std::atomic<int>* destroyed) {
  for (int i = 0; i < count; ++i) gleaner::gc_new<PluginObject>(destroyed);
}
