// Attention for one new token a row. It reads the cache's live pages where they lie; XLA would first copy them.
#pragma once

#include <cmath>

#include "dispatch.h"
#include "scratch.h"

constexpr Index PAGE = 64;
// Enough separate sums to hide the latency of a multiplication.
constexpr Index SUMS = PAGE / LANES;

template <class Element>
struct Page {
  const Element *keys, *values;  // [dim, PAGE] and [PAGE, dim]
  Index first, filled;           // The places that the row sees.
};

// output[c] += the sum over r of weights[r] * matrix[r, c]. As much of `upcoming` is fetched as is read of `matrix`.
template <class Element>
void add_weighted_rows(const float* weights, const Element* matrix, Index rows, Index columns, float* output,
                       const Element* upcoming) {
  const auto add_columns = [&](Index first, Index count) __attribute__((always_inline)) {
    Vector sums[SUMS] = {};
    for (Index row = 0; row < rows; ++row) {
      const Index start = row * columns + first;
#pragma GCC unroll 8
      for (Index sum = 0; sum < SUMS; ++sum) {
        if (sum * LANES * sizeof(Element) % CACHE_LINE == 0) prefetch(upcoming + start + sum * LANES);
        sums[sum] += weights[row] * load(matrix + start + sum * LANES, count - sum * LANES);
      }
    }
#pragma GCC unroll 8
    for (Index sum = 0; sum < SUMS; ++sum) {
      float* to = output + first + sum * LANES;
      store(to, load(to, count - sum * LANES) + sums[sum], count - sum * LANES);
    }
  };
  for (Index first = 0; first < columns; first += PAGE) {
    if (columns - first >= PAGE)
      add_columns(first, PAGE);
    else
      add_columns(first, columns - first);
  }
}

void softmax(float* scores, Index count) {
  Vector peaks = splat(-INFINITY), totals{};
  for (Index at = 0; at < count; at += LANES) peaks = larger(peaks, load(scores + at));
  float peak = -INFINITY, total = 0;
  for (Index lane = 0; lane < LANES; ++lane) peak = std::max(peak, peaks[lane]);
  for (Index at = 0; at < count; at += LANES) {
    const Vector weights = exponential(load(scores + at) - peak);
    store(scores + at, weights), totals += weights;
  }
  for (Index lane = 0; lane < LANES; ++lane) total += totals[lane];
  for (Index at = 0; at < count; at += LANES) store(scores + at, load(scores + at) * (1 / total));
}

// For the `group` queries that share one KV head.
template <class Element>
void attend_pages(const float* queries, Index group, Index dim, const std::vector<Page<Element>>& pages,
                  float* output) {
  const Index count = pages.size(), places = count * PAGE;
  Scratch<float> scores(group * places + 1);
  std::fill_n(&scores[0], group * places, 0.f);
  for (Index page = 0; page < count; ++page)
    for (Index query = 0; query < group; ++query) {
      float* own = &scores[query * places + page * PAGE];
      const Element* upcoming = query == 0 ? pages[page].values : pages[std::min(page + 1, count - 1)].keys;
      add_weighted_rows(queries + query * dim, pages[page].keys, dim, PAGE, own, upcoming);
      std::fill(own, own + pages[page].first, -INFINITY);
      std::fill(own + pages[page].filled, own + PAGE, -INFINITY);
    }
  std::fill_n(output, group * dim, 0.f);
  for (Index query = 0; query < group; ++query) softmax(&scores[query * places], places);
  for (Index page = 0; page < count; ++page)
    for (Index query = 0; query < group; ++query) {
      const Element* values = pages[page].values;
      add_weighted_rows(&scores[query * places + page * PAGE], values, pages[page].filled, dim, output + query * dim,
                        values);
    }
}

void check_caches(Floats queries, ffi::RemainingArgs caches) {
  require(has_shape(queries, {ANY, ANY, ANY, ANY}) && caches.size() && caches.size() % 5 == 0,
          "Paged attention takes grouped queries, and five arrays for each cache.");
  const Index rows = queries.dimensions()[0], kv_heads = queries.dimensions()[1], dim = queries.dimensions()[3];
  const auto argument = [&](Index index) { return *caches.get<ffi::AnyBuffer>(index); };
  const auto type = argument(0).element_type();
  for (size_t cache = 0; cache < caches.size(); cache += 5) {
    const auto keys = argument(cache), values = argument(cache + 1);
    const auto entries = argument(cache + 2), lengths = argument(cache + 3), firsts = argument(cache + 4);
    require((holds_floats(keys) || type == ffi::U16) && keys.element_type() == type && values.element_type() == type,
            "The caches must all be float32, or all bfloat16 or its bits.");
    require(
        entries.element_type() == ffi::S32 && lengths.element_type() == ffi::S32 && firsts.element_type() == ffi::S32,
        "Entries, lengths and first places must be int32.");
    require(has_shape(keys, {ANY, ANY, kv_heads, dim, PAGE}) &&
                has_shape(values, {keys.dimensions()[0], keys.dimensions()[1], kv_heads, PAGE, dim}) &&
                has_shape(entries, {rows}) && has_shape(lengths, {rows}) && has_shape(firsts, {rows}),
            "A cache's shapes do not match the queries'.");
    for (Index row = 0; row < rows; ++row) {
      const Index entry = entries.typed_data<int32_t>()[row], length = lengths.typed_data<int32_t>()[row];
      require(0 <= entry && entry < keys.dimensions()[0] && 0 <= length && length <= keys.dimensions()[1] * PAGE &&
                  0 <= firsts.typed_data<int32_t>()[row],
              "A row's pages lie outside the cache.");
    }
  }
}

// Arguments: the queries [rows, kv_heads, group, dim]; then for each cache its keys, its values, each row's entry in
// it, and the end and the start of what the row sees of that entry.
void paged_attention(ffi::ThreadPool pool, Floats queries, ffi::RemainingArgs caches, ffi::Result<Floats> output) {
  check_caches(queries, caches);
  const auto shape = queries.dimensions();
  require(output->dimensions() == shape, "The output must have the queries' shape.");
  const Index rows = shape[0], kv_heads = shape[1], group = shape[2], dim = shape[3];
  const auto argument = [&](Index index) { return *caches.get<ffi::AnyBuffer>(index); };
  with_elements(argument(0), [&](auto* first_keys) {
    using Element = std::remove_const_t<std::remove_pointer_t<decltype(first_keys)>>;
    in_parallel(pool, rows * kv_heads, [&](Index task) {
      const Index row = task % rows, head = task / rows;
      thread_local std::vector<Page<Element>> pages;
      pages.clear();
      for (size_t cache = 0; cache < caches.size(); cache += 5) {
        const ffi::AnyBuffer keys = argument(cache), values = argument(cache + 1);
        const Index entry = argument(cache + 2).typed_data<int32_t>()[row];
        const Index length = argument(cache + 3).typed_data<int32_t>()[row];
        const Index first = argument(cache + 4).typed_data<int32_t>()[row];
        for (Index page = first / PAGE; first < length && page * PAGE < length; ++page) {
          const Index start = ((entry * keys.dimensions()[1] + page) * kv_heads + head) * PAGE * dim;
          pages.push_back({keys.reinterpret_data<Element>() + start, values.reinterpret_data<Element>() + start,
                           std::max<Index>(0, first - page * PAGE), std::min(PAGE, length - page * PAGE)});
        }
      }
      const Index start = (row * kv_heads + head) * group * dim;
      attend_pages(queries.typed_data() + start, group, dim, pages, output->typed_data() + start);
    });
  });
}
