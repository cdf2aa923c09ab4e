// From the types of XLA's buffers to those of C++.
#pragma once

#include "checks.h"

// Calls `body` with the buffer's elements. The caller has checked that they are float32, or bfloat16 or its bits.
template <class Body>
void with_elements(ffi::AnyBuffer buffer, const Body& body) {
  if (buffer.element_type() == ffi::F32)
    body(static_cast<const float*>(buffer.untyped_data()));
  else
    body(static_cast<const BFloat16*>(buffer.untyped_data()));
}

template <class Body>
void multiplying_in(bool bfloat16, const Body& body) {
  if (bfloat16)
    body(InBFloat16{});
  else
    body(InFloat32{});
}

using Floats = ffi::Buffer<ffi::F32>;
using Indices = ffi::Buffer<ffi::S32>;
