// A matrix product with float32 sums. It rounds and transposes its operands as it packs them.
#pragma once

#include <optional>

#include "dispatch.h"
#include "few_rows.h"
#include "panels.h"

// A band of the left operand stays in the cache while the right one streams past.
constexpr Index BAND_BYTES = 600 << 10;
// Each band packs all of the right operand, which would outweigh the arithmetic of fewer rows than this.
constexpr Index LEAST_BAND_ROWS = 256;

// The output's columns for the first panel of `right`.
template <class In, class Right>
void multiply_panel(const Panels<In>& left, Index rows, Lines<Right> right, float* output, Index output_stride) {
  const Panels<In> panel(right.first(PANEL));
  // With few rows, as in decoding, waiting for the next weights would cost as much as multiplying by them.
  const Index bytes = right.term_stride == 1 ? PANEL * right.terms * sizeof(Right) : 0;
  Upcoming upcoming{reinterpret_cast<const char*>(right.data) + bytes,
                    ceil_div(bytes, ceil_div(rows, TILE_ROWS) * left.steps)};
  for (Index row = 0; row < rows; row += PANEL, upcoming.next += upcoming.pace * left.steps * TILES) {
    for (Index next = row; next < std::min(row + PANEL, rows); ++next)
      for (Index half : {0, 1}) __builtin_prefetch(output + next * output_stride + half * LANES, /*for writing*/ 1);
    Block block{};
    add_block<In>(left.at(row), panel.at(0), left.steps, block, rows - row, upcoming);
    store_block(block, rows - row, right.count, output + row * output_stride, output_stride);
  }
}

// The output is cut into bands of rows and strips of columns. A task begins at its own strip and goes on to the band's
// others, so that it packs the band once, reads memory in order, and leaves no thread waiting for a slower one.
template <class In, class Left, class Right>
void multiply(ffi::ThreadPool& pool, Lines<Left> left, Lines<Right> right, float* output) {
  const Index row_panels = ceil_div(left.count, PANEL), column_panels = ceil_div(right.count, PANEL);
  const Index bands = std::min(ceil_div(left.count, LEAST_BAND_ROWS),
                               ceil_div(row_panels * steps_for<In>(left.terms) * sizeof(Step), BAND_BYTES));
  const Index strips = std::clamp<Index>(pool.num_threads(), 1, column_panels);
  std::vector<std::atomic<Index>> taken(bands * strips);
  in_parallel(pool, bands * strips, [&](Index task) {
    const Index band = task % bands, top = row_panels * band / bands * PANEL;
    const Lines<Left> rows = left.first(row_panels * (band + 1) / bands * PANEL).from(top);
    std::optional<Panels<In>> packed;
    for (Index turn = 0; turn < strips; ++turn) {
      const Index strip = (task / bands + turn) % strips;
      const Index first = column_panels * strip / strips, last = column_panels * (strip + 1) / strips;
      for (Index panel; (panel = first + taken[band * strips + strip]++) < last;) {
        if (!packed) packed.emplace(rows);
        multiply_panel(*packed, rows.count, right.from(panel * PANEL), output + top * right.count + panel * PANEL,
                       right.count);
      }
    }
  });
}

template <class Element>
Lines<Element> lines_of(const Element* data, ffi::AnyBuffer matrix, Index summed_axis) {
  const Index rows = matrix.dimensions()[0], columns = matrix.dimensions()[1];
  const Lines<Element> by_row{data, rows, columns, columns, 1};
  return summed_axis == 1 ? by_row : by_row.transposed();
}

void product(ffi::ThreadPool pool, ffi::AnyBuffer left, ffi::AnyBuffer right, ffi::Result<Floats> output,
             Index left_axis, Index right_axis, bool bfloat16) {
  require(holds_floats(left) && holds_floats(right), "A product's operands must be float32 or bfloat16.");
  require(has_shape(left, {ANY, ANY}) && has_shape(right, {ANY, ANY}) && (left_axis | right_axis | 1) == 1,
          "A product takes two matrices and an axis of each.");
  const auto first = left.dimensions(), second = right.dimensions();
  require(first[left_axis] == second[right_axis] && has_shape(*output, {first[1 - left_axis], second[1 - right_axis]}),
          "A product's shapes do not match.");
  if (!left.element_count() || !right.element_count())
    return void(std::fill_n(output->typed_data(), output->element_count(), 0.f));
  if (!bfloat16 && left.element_type() == ffi::F32 && right.element_type() == ffi::F32 && right_axis == 1 &&
      first[1 - left_axis] <= FEW_ROWS)
    return multiply_few(pool, lines_of(left.typed_data<float>(), left, left_axis),
                        lines_of(right.typed_data<float>(), right, right_axis), output->typed_data());
  multiplying_in(bfloat16, [&](auto in) {
    with_elements(left, [&](auto* a) {
      with_elements(right, [&](auto* b) {
        multiply<decltype(in)>(pool, lines_of(a, left, left_axis), lines_of(b, right, right_axis),
                               output->typed_data());
      });
    });
  });
}
