// Addresses, sizes and durations.
#pragma once

#include <algorithm>
#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace gleaner {

using Bytes = std::size_t;
using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;
/// Eight bytes that may or may not be a pointer.
using Word = std::uint64_t;

constexpr Bytes operator""_KiB(unsigned long long n) { return n << 10; }
constexpr Bytes operator""_MiB(unsigned long long n) { return n << 20; }
constexpr Bytes operator""_GiB(unsigned long long n) { return n << 30; }

inline constexpr Bytes kPageBytes = 4_KiB;
inline constexpr Bytes kHugePageBytes = 2_MiB;

/// `unit` is a power of two.
constexpr Bytes round_up(Bytes n, Bytes unit) { return (n + unit - 1) & ~(unit - 1); }
constexpr Bytes round_down(Bytes n, Bytes unit) { return n & ~(unit - 1); }
constexpr Bytes saturating_sub(Bytes a, Bytes b) { return a > b ? a - b : 0; }
constexpr double to_milliseconds(Duration d) { return std::chrono::duration<double, std::milli>(d).count(); }
constexpr double to_mebibytes(Bytes n) { return static_cast<double>(n) / static_cast<double>(1_MiB); }

class Address {
 public:
  constexpr Address() = default;
  constexpr explicit Address(std::uintptr_t value) : value_(value) {}
  static Address of(const volatile void* pointer) { return Address(reinterpret_cast<std::uintptr_t>(pointer)); }

  [[nodiscard]] constexpr std::uintptr_t value() const { return value_; }
  template <class T = void>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(value_);
  }
  /// Loads the word that is stored here, at any alignment.
  [[nodiscard]] Word load() const {
    Word word;
    std::memcpy(&word, as(), sizeof word);
    return word;
  }
  void store(Word word) const { std::memcpy(as(), &word, sizeof word); }
  [[nodiscard]] constexpr Address up(Bytes unit) const { return Address(round_up(value_, unit)); }
  [[nodiscard]] constexpr Address down(Bytes unit) const { return Address(round_down(value_, unit)); }

  constexpr explicit operator bool() const { return value_ != 0; }
  constexpr Address operator+(Bytes n) const { return Address(value_ + n); }
  constexpr Address operator-(Bytes n) const { return Address(value_ - n); }
  constexpr Bytes operator-(Address other) const { return value_ - other.value_; }
  constexpr Address& operator+=(Bytes n) { return *this = *this + n; }
  constexpr auto operator<=>(const Address&) const = default;

 private:
  std::uintptr_t value_ = 0;
};

/// The bytes from `begin` up to, and not including, `end`.
struct Range {
  Address begin;
  Address end;

  static constexpr Range sized(Address begin, Bytes size) { return {begin, begin + size}; }
  template <class T>
  static Range of(const T& object) {
    return sized(Address::of(&object), sizeof object);
  }
  [[nodiscard]] constexpr Bytes size() const { return end - begin; }
  [[nodiscard]] constexpr bool empty() const { return begin >= end; }
  [[nodiscard]] constexpr bool contains(Address address) const { return address >= begin && address < end; }
  /// Gives the common part, which may be empty().
  [[nodiscard]] constexpr Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  constexpr bool operator==(const Range&) const = default;
};

}  // namespace gleaner
