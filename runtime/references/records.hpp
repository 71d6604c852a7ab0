// The records behind weak references, weak maps and actions. Only references.cpp uses them.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "gleaner/detail/abi.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::runtime {

/// The records are split into this many shards, each with its own lock.
inline constexpr unsigned kReferenceShards = 16;

struct Handle;

/// A weak map's entry, or an action. It belongs to the shard of its handle, whose lock guards it.
struct Attachment {
  /// Its neighbours among the attachments of its handle.
  Attachment* next;
  Attachment* previous;
  /// The next entry in its bucket of the index.
  Attachment* bucket_next;
  /// An action has no table.
  detail::weak_table* table;
  Attachment* table_next;
  Attachment* table_previous;
  Handle* handle;
  Bytes key_offset;
  /// The value is held through a handle, so that it may move. An action's address is the offset.
  detail::weak_handle value;
  /// Whether it is in the shard's list of young values. It stays there when the record is reused.
  bool remembered;
  bool indexed;
};

struct Handle {
  /// These two are read without a lock, so handles are never unmapped.
  std::atomic<Address> target;
  std::atomic<std::uint16_t> generation;
  /// A handle stays in the shard that made it, even when its object moves or the handle is reused.
  std::atomic<std::uint8_t> shard;
  Attachment* attachments;
  Handle* next;
};

/// Keeps unused records for reuse, linked through `next`.
template <class Record>
class Recycler {
 public:
  Record* take() {
    if (unused_ != nullptr) return std::exchange(unused_, unused_->next);
    if (left_ == 0) {
      left_ = 16_KiB / sizeof(Record);
      fresh_ = static_cast<Record*>(platform::own_allocate(left_ * sizeof(Record)));
    }
    --left_;
    return fresh_++;
  }
  void give(Record* record) { record->next = std::exchange(unused_, record); }

 private:
  Record* unused_ = nullptr;
  Record* fresh_ = nullptr;
  std::size_t left_ = 0;
};

/// Finds the entries of an object that has many, such as an array whose elements are keys. An entry that came first on
/// its handle is left out, and stays first there, so the usual object with one entry costs nothing here.
class EntryIndex {
 public:
  [[nodiscard]] Attachment* find(const detail::weak_table* table, const Handle* handle, Bytes key_offset) const {
    Attachment* entry = count_ != 0 ? bucket(table, handle, key_offset) : nullptr;
    while (entry != nullptr && (entry->table != table || entry->handle != handle || entry->key_offset != key_offset))
      entry = entry->bucket_next;
    return entry;
  }

  void add(Attachment& entry) {
    if (++count_ > buckets_.size()) grow();
    chain(entry);
  }

  void remove(const Attachment& entry) {
    Attachment** link = &bucket(entry.table, entry.handle, entry.key_offset);
    while (*link != &entry) link = &(*link)->bucket_next;
    *link = entry.bucket_next;
    if (--count_ == 0) buckets_.reset();
  }

 private:
  /// It hashes the handle and not the address, since the object may move.
  Attachment*& bucket(const detail::weak_table* table, const Handle* handle, Bytes key_offset) const {
    constexpr Word kGoldenRatio = 0x9e3779b97f4a7c15;
    Word hash = 0;
    for (const Word part : {Address::of(table).value(), Address::of(handle).value(), key_offset}) {
      hash = (std::rotl(hash, 32) ^ part) * kGoldenRatio;
    }
    return buckets_[hash >> std::countl_zero(buckets_.size() - 1)];
  }

  void chain(Attachment& entry) {
    entry.bucket_next = std::exchange(bucket(entry.table, entry.handle, entry.key_offset), &entry);
  }

  void grow() {
    platform::ScopedVector<Attachment*> old;
    old.swap(buckets_);
    buckets_.resize(std::max<std::size_t>(2 * old.size(), 32));
    for (Attachment* entry : old) {
      while (entry != nullptr) chain(*std::exchange(entry, entry->bucket_next));
    }
  }

  /// Their number is a power of two.
  platform::OwnVector<Attachment*> buckets_;
  std::size_t count_ = 0;
};

}  // namespace gleaner::runtime

struct gleaner::detail::weak_table {
  /// The entries whose keys belong to one shard. That shard's lock guards them, but `size` is also read without it.
  struct Part {
    runtime::Attachment* first;
    std::atomic<std::size_t> size;
  };
  std::array<Part, runtime::kReferenceShards> parts;
};
