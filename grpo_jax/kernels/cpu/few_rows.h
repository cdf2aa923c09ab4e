// A float32 product of a few rows with a weight, as in decoding. Packing the weight would cost as much as multiplying
// by it, so its terms are read where they lie, and the rows go across the lanes. The sums are those of `multiply`.
#pragma once

#include "panels.h"
#include "threads.h"

constexpr Index FEW_ROWS = 32;
// A multiple of both heights of a tile.
constexpr Index COLUMNS_A_TASK = 24;

// The outputs of one panel of rows, HALVES vectors wide, for the first COLUMNS lines of `weight`.
template <Index COLUMNS, Index HALVES>
void multiply_tile(const Step* panel, Index rows, Lines<float> weight, Upcoming upcoming, float* output, Index stride) {
  const float* lines[COLUMNS];
  Vector sums[COLUMNS][HALVES] = {};
#pragma GCC unroll 8
  for (Index column = 0; column < COLUMNS; ++column) lines[column] = weight.from(std::min(column, weight.count - 1)).data;
  const auto add_term = [&](Index term) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (Index column = 0; column < COLUMNS; ++column) {
      const Vector factor = splat(lines[column][term]);
#pragma GCC unroll 2
      for (Index half = 0; half < HALVES; ++half) sums[column][half] += factor * panel[term].halves[half];
    }
  };
  Index term = 0;
  for (; term + 4 <= weight.terms; term += 4) {
    upcoming.fetch_some();
#pragma GCC unroll 4
    for (Index next = 0; next < 4; ++next) add_term(term + next);
  }
  for (; term < weight.terms; ++term) add_term(term);
  Step found[COLUMNS];
#pragma GCC unroll 8
  for (Index column = 0; column < COLUMNS; ++column)
#pragma GCC unroll 2
    for (Index half = 0; half < HALVES; ++half) found[column].halves[half] = sums[column][half];
  for (Index row = 0; row < std::min(rows, HALVES * LANES); ++row)
    for (Index column = 0; column < std::min(COLUMNS, weight.count); ++column)
      output[row * stride + column] = found[column].lines[row];
}

template <Index COLUMNS, Index HALVES>
void multiply_columns(const Panels<InFloat32>& left, Index rows, Lines<float> weight, float* output, Index stride) {
  const Index panels = ceil_div(rows, PANEL), bytes = COLUMNS * weight.terms * sizeof(float);
  for (Index column = 0; column < weight.count; column += COLUMNS)
    for (Index panel = 0; panel < panels; ++panel) {
      const Lines<float> tile = weight.from(column);
      const Upcoming next{reinterpret_cast<const char*>(tile.data) + bytes + bytes * panel / panels,
                          ceil_div(4 * COLUMNS * sizeof(float), panels)};
      const Index top = panel * PANEL;
      multiply_tile<COLUMNS, HALVES>(left.at(top), rows - top, tile, next, output + top * stride + column, stride);
    }
}

// As in `multiply`, a thread begins at its own strip of the columns, and then helps with the others.
inline void multiply_few(ffi::ThreadPool& pool, Lines<float> left, Lines<float> weight, float* output) {
  const Index tasks = ceil_div(weight.count, COLUMNS_A_TASK), strips = std::clamp<Index>(pool.num_threads(), 1, tasks);
  std::vector<std::atomic<Index>> taken(strips);
  in_parallel(pool, strips, [&](Index own) {
    const Panels<InFloat32> packed(left);
    for (Index turn = 0; turn < strips; ++turn) {
      const Index strip = (own + turn) % strips, first = tasks * strip / strips, last = tasks * (strip + 1) / strips;
      for (Index task; (task = first + taken[strip]++) < last;) {
        const Lines<float> some = weight.from(task * COLUMNS_A_TASK).first(COLUMNS_A_TASK);
        float* to = output + task * COLUMNS_A_TASK;
        if (left.count <= LANES)
          multiply_columns<8, 1>(packed, left.count, some, to, weight.count);
        else
          multiply_columns<6, 2>(packed, left.count, some, to, weight.count);
      }
    }
  });
}
