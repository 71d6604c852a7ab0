// Exits with 0 if the collector reclaims garbage and keeps the rest.
#include <gleaner/gc.hpp>
#include <string>

int main() {
  const auto* kept = gleaner::gc_new<std::string>(100, 'k');
  for (int i = 0; i < 10'000; ++i) gleaner::gc_new<std::string>(100, 'x');
  gleaner::collect();
  return gleaner::stats().destructors_run > 9'000 && *kept == std::string(100, 'k') ? 0 : 1;
}
