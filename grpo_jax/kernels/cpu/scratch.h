// Working memory. Taking it from malloc for each task would have the threads queue for malloc's lock.
#pragma once

#include <new>
#include <vector>

#include "vectors.h"

// Room for `count` elements, holding whatever they held. It goes back to a stock that the thread keeps.
template <class Element>
class Scratch {
 public:
  explicit Scratch(Index count) {
    if (!stock().empty()) room_.swap(stock().back()), stock().pop_back();
    if (Index(room_.size()) < count) room_ = std::vector<Element>(count);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    try {
      stock().push_back(std::move(room_));
    } catch (const std::bad_alloc&) {  // The room is then freed instead.
    }
  }

  Element& operator[](Index index) { return room_[index]; }
  const Element& operator[](Index index) const { return room_[index]; }

 private:
  static std::vector<std::vector<Element>>& stock() {
    thread_local std::vector<std::vector<Element>> spare;
    return spare;
  }

  std::vector<Element> room_;
};
