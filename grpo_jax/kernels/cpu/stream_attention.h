// Attention over a stream and its gradient: token i attends to each token j with j <= i < reach[j]
// and positions[i] < ends[j].
// Each head is a task. In a block of scores, rows are keys and lanes are queries, so no sum runs across lanes.
#pragma once

#include <cmath>

#include "dispatch.h"
#include "panels.h"

// One head of an array [tokens, heads, dim]. With fewer heads than `of`, neighbouring ones share.
template <class Element>
Lines<Element> head_of(const Element* data, ffi::Span<const int64_t> shape, Index head, Index of) {
  return {data + head / (of / shape[1]) * shape[2], shape[0], shape[2], shape[1] * shape[2], 1};
}

struct Mask {
  const Index tokens;
  const int32_t *reach, *positions, *ends;

  explicit Mask(Indices rows)
      : tokens(rows.dimensions()[1]), reach(rows.typed_data()), positions(reach + tokens), ends(positions + tokens) {}

  // The first token of each block of keys that a block of queries may see any of.
  std::vector<Index> visible(Index query) const {
    const auto most = [&](const int32_t* of, Index key) {
      return *std::max_element(of + key, of + std::min(key + PANEL, tokens));
    };
    const int32_t earliest = *std::min_element(positions + query, positions + std::min(query + PANEL, tokens));
    std::vector<Index> keys;
    for (Index key = 0; key <= query; key += PANEL)
      if (most(reach, key) > query && most(ends, key) > earliest) keys.push_back(key);
    return keys;
  }

  Vector hide(Vector scores, Index key, Index first_query) const {
    if (key >= tokens) return splat(-INFINITY);
    Integers queries;
    for (Index lane = 0; lane < LANES; ++lane) queries[lane] = lane;
    queries += int32_t(first_query);
    const Integers at = load_bits<Integers>(positions + first_query, tokens - first_query);
    return (queries >= int32_t(key)) & (queries < reach[key]) & (at < ends[key]) ? scores : splat(-INFINITY);
  }
};

template <class Visit>
void each_vector(const Visit& visit) {
  for (Index row = 0; row < PANEL; ++row) visit(row, 0), visit(row, 1);
}

Lines<float> by_key(const Block& block) { return {block[0].lines, PANEL, PANEL, PANEL, 1}; }
Lines<float> by_query(const Block& block) { return by_key(block).transposed(); }

// Sums [tokens, dim] for one head, held as blocks.
class Sums {
 public:
  Sums(Index tokens, Index dim)
      : tokens_(tokens), dim_(dim), across_(ceil_div(dim, PANEL)), blocks_(ceil_div(tokens, PANEL) * across_) {
    std::fill_n(&blocks_[0], ceil_div(tokens, PANEL) * across_, Block{});
  }

  // To the block of tokens from `target`, add `weights` times the block of tokens from `source` of `turned`.
  template <class In>
  void add(Index target, Lines<float> weights, const Panels<In>& turned, Index source) {
    Step packed[PANEL];
    pack<In>(weights, packed);
    const Index steps = steps_for<In>(std::min(PANEL, tokens_ - source));
    for (Index part = 0; part < across_; ++part)
      add_block<In>(packed, turned.at(part * PANEL, source), steps, blocks_[target / PANEL * across_ + part]);
  }

  void write(Floats output, Index head) const {
    const Index stride = output.dimensions()[1] * dim_;
    for (Index token = 0; token < tokens_; token += PANEL)
      for (Index first = 0; first < dim_; first += PANEL)
        store_block(blocks_[token / PANEL * across_ + first / PANEL], tokens_ - token, dim_ - first,
                    output.typed_data() + token * stride + head * dim_ + first, stride);
  }

 private:
  const Index tokens_, dim_, across_;
  Scratch<Block> blocks_;
};

template <class In, class Element>
void attend_head(Lines<float> q, Lines<Element> k, Lines<Element> v, Mask mask, Sums& output, float* log_totals) {
  const Panels<In> queries(q), keys(k), turned_values(v.transposed());
  Scratch<Block> scores(ceil_div(q.count, PANEL));
  for (Index query = 0; query < q.count; query += PANEL) {
    const std::vector<Index> visible = mask.visible(query);
    std::fill_n(&scores[0], visible.size(), Block{});
    // Finite, so that a lane past the last token gives no NaN.
    Step peak{{splat(-1e30f), splat(-1e30f)}}, total{};
    for (size_t nth = 0; nth < visible.size(); ++nth) {
      add_block<In>(keys.at(visible[nth]), queries.at(query), keys.steps, scores[nth]);
      each_vector([&](Index row, Index half) {
        Vector& score = scores[nth][row].halves[half];
        score = mask.hide(score, visible[nth] + row, query + half * LANES);
        peak.halves[half] = larger(peak.halves[half], score);
      });
    }
    for (size_t nth = 0; nth < visible.size(); ++nth)
      each_vector([&](Index row, Index half) {
        Vector& score = scores[nth][row].halves[half];
        score = exponential(score - peak.halves[half]);
        total.halves[half] += score;
      });
    const Vector share[2] = {1 / larger(total.halves[0], splat(1)), 1 / larger(total.halves[1], splat(1))};
    for (size_t nth = 0; nth < visible.size(); ++nth) {
      each_vector([&](Index row, Index half) { scores[nth][row].halves[half] *= share[half]; });
      output.add(query, by_query(scores[nth]), turned_values, visible[nth]);
    }
    for (Index lane = 0; lane < std::min(PANEL, q.count - query); ++lane)
      log_totals[query + lane] = peak.lines[lane] + std::log(total.lines[lane]);
  }
}

// The gradients of the queries, the keys and the values. `expected` is each token's output times its cotangent.
template <class In, class Element>
void differentiate_head(Lines<float> q, Lines<Element> k, Lines<Element> v, Mask mask, Lines<float> d_output,
                        const float* log_totals, const float* expected, Sums& d_queries, Sums& d_keys, Sums& d_values) {
  const Panels<In> queries(q), keys(k), values(v), cotangents(d_output);
  const Panels<In> turned_queries(q.transposed()), turned_keys(k.transposed()),
      turned_cotangents(d_output.transposed());
  for (Index query = 0; query < q.count; query += PANEL)
    for (const Index key : mask.visible(query)) {
      Block weights{}, d_scores{};
      add_block<In>(keys.at(key), queries.at(query), keys.steps, weights);
      add_block<In>(values.at(key), cotangents.at(query), values.steps, d_scores);
      each_vector([&](Index row, Index half) {
        const Index first = query + half * LANES, left = q.count - first;
        Vector& weight = weights[row].halves[half];
        weight = exponential(mask.hide(weight, key + row, first) - load(log_totals + first, left));
        d_scores[row].halves[half] = weight * (d_scores[row].halves[half] - load(expected + first, left));
      });
      d_queries.add(query, by_query(d_scores), turned_keys, key);
      d_keys.add(key, by_key(d_scores), turned_queries, query);
      d_values.add(key, by_key(weights), turned_cotangents, query);
    }
}

void check_stream(Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values, Indices rows, Floats log_totals) {
  require(holds_floats(keys) && values.element_type() == keys.element_type(),
          "Keys and values must both be float32, or both bfloat16.");
  const auto shape = queries.dimensions();
  require(shape.size() == 3 && has_shape(keys, {shape[0], ANY, shape[2]}) && values.dimensions() == keys.dimensions() &&
              keys.dimensions()[1] && shape[1] % keys.dimensions()[1] == 0 && has_shape(rows, {3, shape[0]}) &&
              has_shape(log_totals, {shape[1], shape[0]}),
          "A stream's shapes do not match.");
}

// Calls body(in, head, queries, keys, values) for each head. Products run in the type of the keys.
template <class Body>
void each_head(ffi::ThreadPool& pool, Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values, const Body& body) {
  const Index heads = queries.dimensions()[1];
  multiplying_in(keys.element_type() == ffi::BF16, [&](auto in) {
    using Element = typename decltype(in)::Element;
    in_parallel(pool, heads, [&](Index head) {
      body(in, head, head_of(queries.typed_data(), queries.dimensions(), head, heads),
           head_of(keys.reinterpret_data<Element>(), keys.dimensions(), head, heads),
           head_of(values.reinterpret_data<Element>(), values.dimensions(), head, heads));
    });
  });
}

void stream_attention(ffi::ThreadPool pool, Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values, Indices rows,
                      ffi::Result<Floats> output, ffi::Result<Floats> log_totals) {
  check_stream(queries, keys, values, rows, *log_totals);
  require(output->dimensions() == queries.dimensions(), "The output must have the queries' shape.");
  const Mask mask(rows);
  each_head(pool, queries, keys, values, [&](auto in, Index head, auto q, auto k, auto v) {
    Sums sums(q.count, q.terms);
    attend_head<decltype(in)>(q, k, v, mask, sums, log_totals->typed_data() + head * mask.tokens);
    sums.write(*output, head);
  });
}

// The gradients of keys and values are given for each head of the queries, so that no two tasks write to one place.
void stream_attention_gradient(ffi::ThreadPool pool, Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values,
                               Indices rows, Floats cotangent, Floats log_totals, Floats expected,
                               ffi::RemainingRets gradients) {
  check_stream(queries, keys, values, rows, log_totals);
  bool matching = cotangent.dimensions() == queries.dimensions() && expected.dimensions() == log_totals.dimensions();
  for (size_t index = 0; index < 3; ++index) {
    auto gradient = gradients.get<Floats>(index);
    matching = matching && gradient.has_value() && (*gradient)->dimensions() == queries.dimensions();
  }
  require(matching, "The gradients' shapes do not match the stream's.");
  const Mask mask(rows);
  each_head(pool, queries, keys, values, [&](auto in, Index head, auto q, auto k, auto v) {
    const auto d_output = head_of(cotangent.typed_data(), cotangent.dimensions(), head, queries.dimensions()[1]);
    Sums sums[] = {{q.count, q.terms}, {q.count, q.terms}, {q.count, q.terms}};
    differentiate_head<decltype(in)>(q, k, v, mask, d_output, log_totals.typed_data() + head * mask.tokens,
                                     expected.typed_data() + head * mask.tokens, sums[0], sums[1], sums[2]);
    for (size_t index = 0; index < 3; ++index) sums[index].write(**gradients.get<Floats>(index), head);
  });
}
