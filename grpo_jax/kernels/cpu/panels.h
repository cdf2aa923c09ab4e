// The core of every product: operands are packed into panels, and two panels multiply into one square block.
#pragma once

#include <array>

#include "scratch.h"
#include "vectors.h"

constexpr Index PANEL = 2 * LANES;
// A tile's sums stay in registers. There must be more of them than the processor has multiplications in flight.
constexpr Index TILE_ROWS = LANES == 16 ? 8 : 6;
constexpr Index TILES = (PANEL + TILE_ROWS - 1) / TILE_ROWS, LAST_TILE_ROWS = PANEL - (TILES - 1) * TILE_ROWS;
// Two panels of this many steps stay in the first-level cache.
constexpr Index STEPS_AT_ONCE = 96;
// A step of AVX2 is so short that the loop's own instructions would take a seventh of the time.
constexpr int STEPS_UNROLLED = LANES == 16 ? 1 : 4;
// How many terms ahead to fetch where they lie too far apart for the processor to guess.
constexpr Index LOOK_AHEAD = 16;

// A panel is an array of steps. A step holds the next term, or pair of terms, of each of PANEL lines.
union Step {
  Vector halves[2];
  float lines[PANEL];
};

using Block = std::array<Step, PANEL>;

// Term t of line l is data[l * line_stride + t * term_stride], and one of the two strides is 1.
template <class Element>
struct Lines {
  const Element* data;
  Index count, terms, line_stride, term_stride;

  Lines from(Index line) const { return {data + line * line_stride, count - line, terms, line_stride, term_stride}; }
  Lines first(Index most) const { return {data, std::min(count, most), terms, line_stride, term_stride}; }
  Lines transposed() const { return {data, terms, count, term_stride, line_stride}; }
};

template <class In>
Index steps_for(Index terms) {
  return ceil_div(terms, In::PER_LANE);
}

// The first PANEL lines, with zeros for those that are missing.
template <class In, class Element>
void pack(const Lines<Element> lines, Step* panel) {
  const Index steps = steps_for<In>(lines.terms);
  if (lines.term_stride != 1) {
    for (Index step = 0, term = 0; step < steps; ++step, term += In::PER_LANE) {
      const Element* from = lines.data + term * lines.term_stride;
      for (Index next = 0; next < In::PER_LANE; ++next)
        for (Index line = 0; line < PANEL; line += CACHE_LINE / sizeof(Element))
          prefetch(from + (LOOK_AHEAD + next) * lines.term_stride + line);
      In::read_across(from, lines.term_stride, lines.terms - term, lines.count, panel[step].halves);
    }
    return;
  }
  for (Index half = 0; half < 2; ++half) {
    const Lines<Element> some = lines.from(half * LANES);
    const auto pack_square = [&](Index step, Index count, Index terms) __attribute__((always_inline)) {
      Vector square[LANES];
#pragma GCC unroll 16
      for (Index line = 0; line < LANES; ++line)
        square[line] = In::read(some.data + line * some.line_stride + step * In::PER_LANE, line < count ? terms : 0);
      transpose(square);
#pragma GCC unroll 16
      for (Index next = 0; next < LANES; ++next)
        if (next * In::PER_LANE < terms) panel[step + next].halves[half] = square[next];
    };
    for (Index step = 0; step < steps; step += LANES) {
      const Index terms = lines.terms - step * In::PER_LANE, whole = LANES * In::PER_LANE;
      // With constant sizes, the usual case compiles to straight code.
      if (some.count >= LANES && terms >= whole)
        pack_square(step, LANES, whole);
      else
        pack_square(step, some.count, terms);
    }
  }
}

// All the panels of some lines.
template <class In>
class Panels {
 public:
  template <class Element>
  explicit Panels(Lines<Element> lines)
      : steps(steps_for<In>(lines.terms)), room_(ceil_div(lines.count, PANEL) * steps) {
    for (Index line = 0; line < lines.count; line += PANEL) pack<In>(lines.from(line), &room_[line / PANEL * steps]);
  }

  const Step* at(Index line, Index term = 0) const { return &room_[line / PANEL * steps + term / In::PER_LANE]; }

  const Index steps;

 private:
  Scratch<Step> room_;
};

// Memory to bring into the cache while the arithmetic runs: `pace` bytes for each step of a tile.
struct Upcoming {
  const char* next;
  Index pace;

  void fetch_some() { prefetch(next), prefetch(next + pace / 2), next += pace; }
};

// `add_block` for ROWS rows from `top` on.
template <class In, Index ROWS>
inline void add_tile(const Step* left, const Step* right, Index steps, Block& block, Index top, Upcoming& upcoming) {
  Vector sums[ROWS][2];
#pragma GCC unroll 8
  for (Index row = 0; row < ROWS; ++row)
    for (Index half : {0, 1}) sums[row][half] = block[top + row].halves[half];
#pragma GCC unroll STEPS_UNROLLED
  for (Index step = 0; step < steps; ++step) {
    if (upcoming.pace) upcoming.fetch_some();
#pragma GCC unroll 8
    for (Index row = 0; row < ROWS; ++row) {
      const Vector term = splat(left[step].lines[top + row]);
      for (Index half : {0, 1}) sums[row][half] = In::add_product(sums[row][half], term, right[step].halves[half]);
    }
  }
#pragma GCC unroll 8
  for (Index row = 0; row < ROWS; ++row)
    for (Index half : {0, 1}) block[top + row].halves[half] = sums[row][half];
}

// block[i].lines[j] += the product of line i of `left` and line j of `right`, for the first `rows` of i or a few more.
template <class In>
void add_block(const Step* left, const Step* right, Index steps, Block& block, Index rows = PANEL,
               Upcoming upcoming = {}) {
  rows = std::min(rows, PANEL);
  for (Index first = 0; first < steps; first += STEPS_AT_ONCE) {
    const Index count = std::min(STEPS_AT_ONCE, steps - first);
    for (Index top = 0; top < rows; top += TILE_ROWS) {
      if (rows - top > LAST_TILE_ROWS)
        add_tile<In, TILE_ROWS>(left + first, right + first, count, block, top, upcoming);
      else
        add_tile<In, LAST_TILE_ROWS>(left + first, right + first, count, block, top, upcoming);
    }
  }
}

// As much of the block as `rows` and `columns` leave room for.
inline void store_block(const Block& block, Index rows, Index columns, float* to, Index row_stride) {
  for (Index row = 0; row < std::min(rows, PANEL); ++row)
    for (Index half : {0, 1})
      store(to + row * row_stride + half * LANES, block[row].halves[half], columns - half * LANES);
}
