// Forgiving comparison and splitting of typed words. std::string_view::substr is avoided, since it can throw.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>

namespace gleaner::runtime::words {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
constexpr bool is_letter(char c) { return lower(c) >= 'a' && lower(c) <= 'z'; }
constexpr bool is_joiner(char c) { return c == '_' || c == '-'; }

/// Removes the first `count` characters, or all if there are fewer, and gives them.
constexpr std::string_view take(std::string_view& text, std::size_t count) {
  const std::string_view front(text.data(), std::min(count, text.size()));
  text.remove_prefix(front.size());
  return front;
}

template <class Predicate>
constexpr std::string_view take_while(std::string_view& text, Predicate wanted) {
  return take(text, static_cast<std::size_t>(std::find_if_not(text.begin(), text.end(), wanted) - text.begin()));
}

constexpr bool skip(std::string_view& text, std::string_view prefix) {
  if (prefix.size() > text.size() || !std::equal(prefix.begin(), prefix.end(), text.begin())) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Takes the next item of a list such as "a|b|c".
constexpr std::string_view take_item(std::string_view& list) {
  const std::string_view item = take(list, list.find('|'));
  skip(list, "|");
  return item;
}

/// Skips spaces and tabs, and the no-break spaces, zero-width spaces and byte-order marks that pasting brings.
constexpr bool skip_blanks(std::string_view& text) {
  const std::size_t before = text.size();
  while (skip(text, " ") || skip(text, "\t") || skip(text, "\u00a0") || skip(text, "\u202f") || skip(text, "\u200b") ||
         skip(text, "\ufeff")) {
  }
  return text.size() != before;
}

constexpr std::string_view trimmed(std::string_view text) {
  skip_blanks(text);
  std::string_view rest = text;
  std::size_t length = 0;
  while (!rest.empty()) {
    if (skip_blanks(rest)) continue;
    rest.remove_prefix(1);
    length = text.size() - rest.size();
  }
  return take(text, length);
}

/// Edits from one word to the other, without regard to case, `_` and `-`. Only the first 63 of `typed` count.
constexpr std::size_t distance(std::string_view typed, std::string_view known) {
  std::array<char, 63> letters{};
  std::size_t size = 0;
  for (const char c : typed) {
    if (!is_joiner(c) && size < letters.size()) letters[size++] = lower(c);
  }
  std::array<std::size_t, letters.size() + 1> edits{};
  std::iota(edits.begin(), edits.end(), 0);
  for (const char c : known) {
    if (is_joiner(c)) continue;
    std::size_t diagonal = edits[0]++;
    for (std::size_t i = 1; i <= size; ++i) {
      const std::size_t replaced = diagonal + (letters[i - 1] == lower(c) ? 0 : 1);
      diagonal = edits[i];
      edits[i] = std::min({replaced, edits[i] + 1, edits[i - 1] + 1});
    }
  }
  return edits[size];
}

constexpr bool same(std::string_view typed, std::string_view known) { return distance(typed, known) == 0; }

/// Whether `typed` is an item of `list`, without regard to case.
constexpr bool among(std::string_view typed, std::string_view list) {
  while (!list.empty()) {
    const std::string_view item = take_item(list);
    if (std::equal(typed.begin(), typed.end(), item.begin(), item.end(),
                   [](char a, char b) { return lower(a) == b; })) {
      return true;
    }
  }
  return false;
}

}  // namespace gleaner::runtime::words
