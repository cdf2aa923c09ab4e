// What a kernel refuses. A wrong type or shape would otherwise be read as if it were right.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <new>
#include <stdexcept>

#include "threads.h"

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

constexpr Index ANY = -1;

template <class Buffer>
bool has_shape(const Buffer& buffer, std::initializer_list<Index> shape) {
  const auto found = buffer.dimensions();
  return std::equal(shape.begin(), shape.end(), found.begin(), found.end(),
                    [](Index wanted, Index size) { return wanted == ANY || wanted == size; });
}

inline bool holds_floats(ffi::AnyBuffer buffer) {
  return buffer.element_type() == ffi::F32 || buffer.element_type() == ffi::BF16;
}

// No exception may cross into XLA.
template <auto kernel>
struct Guarded;

template <class... Arguments, void (*kernel)(Arguments...)>
struct Guarded<kernel> {
  static ffi::Error call(Arguments... arguments) {
    try {
      kernel(arguments...);
      return ffi::Error::Success();
    } catch (const std::bad_alloc&) {
      return {ffi::ErrorCode::kResourceExhausted, "A CPU kernel ran out of memory."};
    } catch (const std::exception& error) {
      return ffi::Error::InvalidArgument(error.what());
    }
  }
};
