// Objects that only the standard library's malloc memory holds.
#include <coroutine>
#include <functional>
#include <map>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

/// The holder is itself a member of a collected object.
template <class Holder, class Make, class Get>
void expect_member_holds(Make make, Get get) {
  auto* holder = gc_new<Holder>();
  expect_held_between([=](Counted* object) { *holder = make(object); },
                      [=] { return get(std::exchange(*holder, Holder())); });
  keep_alive(holder);
}

TEST(Containers, VectorHolds) {
  using Vector = std::vector<Counted*>;
  expect_member_holds<Vector>([](Counted* object) { return Vector(100'000, object); },
                              [](const Vector& vector) { return vector.back(); });
}

TEST(Containers, MapHolds) {
  using Map = std::map<std::string, Counted*>;
  expect_member_holds<Map>(
      [](Counted* object) {
        return Map{{"a", nullptr}, {"b", object}};
      },
      [](const Map& map) { return map.at("b"); });
}

TEST(Containers, FunctionHolds) {
  using Function = std::function<Counted*()>;
  expect_member_holds<Function>(
      [](Counted* object) { return [many = std::array<Counted*, 8>{object}] { return many[0]; }; },
      [](const Function& function) { return function(); });
}

TEST(Containers, SharedPointerHolds) {
  using Shared = std::shared_ptr<Counted*>;
  expect_member_holds<Shared>([](Counted* object) { return std::make_shared<Counted*>(object); },
                              [](const Shared& shared) { return *shared; });
}

TEST(Containers, ExceptionHolds) {
  struct Thrown {
    Counted* object;
  };
  expect_member_holds<std::exception_ptr>([](Counted* object) { return std::make_exception_ptr(Thrown{object}); },
                                          [](const std::exception_ptr& exception) -> Counted* {
                                            try {
                                              std::rethrow_exception(exception);
                                            } catch (const Thrown& thrown) {
                                              return thrown.object;
                                            }
                                          });
}

struct Suspended {
  struct promise_type {
    Suspended get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
  std::coroutine_handle<> handle;
};

Suspended deliver_later(Counted* object, Counted*& destination) {
  destination = object;
  co_return;
}

TEST(Containers, CoroutineFrameHolds) {
  static Counted* delivered = nullptr;
  expect_member_holds<Suspended>([](Counted* object) { return deliver_later(object, delivered); },
                                 [](const Suspended& suspended) {
                                   suspended.handle.resume();
                                   return std::exchange(delivered, nullptr);
                                 });
}

TEST(Containers, ACycleThroughMembersDies) {
  struct Peer {
    explicit Peer(std::atomic<int>& destroyed) : counted(destroyed) {}
    Counted counted;
    std::vector<Peer*> vector;
    std::map<int, Peer*> map;
    std::function<Peer*()> function;
    std::shared_ptr<Peer*> shared;
  };
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    std::array<Peer*, 4> peers{};
    for (Peer*& peer : peers) peer = gc_new<Peer>(destroyed);
    peers[0]->vector.push_back(peers[1]);
    peers[1]->map[0] = peers[2];
    peers[2]->function = [peers] { return peers[3]; };
    peers[3]->shared = std::make_shared<Peer*>(peers[0]);
  });
  collect_fully();
  EXPECT_EQ(destroyed, 4);
}

TEST(Containers, AMallocBlockBehindAHiddenPointerStillHolds) {
  static volatile std::uintptr_t hidden = 0;
  expect_held_between([](Counted* object) { hidden = ~Address::of(new Counted*(object)).value(); },
                      [] { return *std::unique_ptr<Counted*>(Address(~hidden).as<Counted*>()); });
}

}  // namespace
}  // namespace gleaner::test
