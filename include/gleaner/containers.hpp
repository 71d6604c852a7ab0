// The standard containers on gleaner::allocator. Their memory is collected, so they need no destructor.
#pragma once

#include <deque>
#include <forward_list>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "gleaner/allocate.hpp"

namespace gleaner {

template <class Char, class Traits = std::char_traits<Char>>
using basic_string = std::basic_string<Char, Traits, allocator<Char>>;
using string = basic_string<char>;
using wstring = basic_string<wchar_t>;
#ifdef __cpp_char8_t
using u8string = basic_string<char8_t>;
#endif
using u16string = basic_string<char16_t>;
using u32string = basic_string<char32_t>;

template <class T>
using vector = std::vector<T, allocator<T>>;
template <class T>
using deque = std::deque<T, allocator<T>>;
template <class T>
using list = std::list<T, allocator<T>>;
template <class T>
using forward_list = std::forward_list<T, allocator<T>>;

template <class Key, class Compare = std::less<Key>>
using set = std::set<Key, Compare, allocator<Key>>;
template <class Key, class Compare = std::less<Key>>
using multiset = std::multiset<Key, Compare, allocator<Key>>;
template <class Key, class Value, class Compare = std::less<Key>>
using map = std::map<Key, Value, Compare, allocator<std::pair<const Key, Value>>>;
template <class Key, class Value, class Compare = std::less<Key>>
using multimap = std::multimap<Key, Value, Compare, allocator<std::pair<const Key, Value>>>;

namespace detail {

/// std::hash, but also for our strings, which older standard libraries cannot hash.
template <class Key>
struct hash : std::hash<Key> {};
template <class Char>
struct hash<basic_string<Char>> {
  // Not noexcept, so that libstdc++ keeps each key's hash in its node, as it does for std::string.
  std::size_t operator()(const basic_string<Char>& key) const { return std::hash<std::basic_string_view<Char>>()(key); }
};

}  // namespace detail

template <class Key, class Hash = detail::hash<Key>, class Equal = std::equal_to<Key>>
using unordered_set = std::unordered_set<Key, Hash, Equal, allocator<Key>>;
template <class Key, class Hash = detail::hash<Key>, class Equal = std::equal_to<Key>>
using unordered_multiset = std::unordered_multiset<Key, Hash, Equal, allocator<Key>>;
template <class Key, class Value, class Hash = detail::hash<Key>, class Equal = std::equal_to<Key>>
using unordered_map = std::unordered_map<Key, Value, Hash, Equal, allocator<std::pair<const Key, Value>>>;
template <class Key, class Value, class Hash = detail::hash<Key>, class Equal = std::equal_to<Key>>
using unordered_multimap = std::unordered_multimap<Key, Value, Hash, Equal, allocator<std::pair<const Key, Value>>>;

}  // namespace gleaner
