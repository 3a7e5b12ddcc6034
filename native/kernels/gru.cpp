#include "kernels/gru.hpp"

#include <span>
#include <vector>

#include "kernels/matmul.hpp"
#include "kernels/sigmoid.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// This many sequences run through all their steps together, so their states stay in the cache.
constexpr Index kSequenceBlockSize = 4 * kRowBlockSize;
// The weight gradient is updated once this many rows are pending.
constexpr Index kMinPendingRowCount = 4 * kRowBlockSize;

inline void apply_sigmoid_to_exponents(float* values, Index count) {
  for (Index i = 0; i < count; ++i) values[i] = compute_sigmoid_from_exponent(values[i]);
}

// A step's rows are scattered, which defeats the hardware prefetcher.
[[gnu::always_inline]] inline void prefetch_row(ConstMatrix matrix, Index row) {
  constexpr Index kCacheLineFloats = 16;
  if (!matrix) return;
  for (Index i = 0; i < matrix.column_count; i += kCacheLineFloats)
    __builtin_prefetch(matrix[row] + i);
}

// It is not inlined, so that all callers round alike.
[[gnu::noinline]] void apply_gates(Index width, const float* __restrict input_gates,
                                   const float* __restrict hidden_gates,
                                   const float* __restrict previous_state,
                                   float* __restrict activations, float* __restrict state) {
  for (Index i = 0; i < 2 * width; ++i)
    activations[i] = compute_sigmoid_exponent(input_gates[i] + hidden_gates[i]);
  apply_sigmoid_to_exponents(activations, 2 * width);
  for (Index i = 0; i < width; ++i) {  // tanh(x) = 2 sigmoid(2 x) - 1
    const float preactivation =
        input_gates[2 * width + i] + activations[i] * hidden_gates[2 * width + i];
    activations[2 * width + i] = compute_sigmoid_exponent(2 * preactivation);
  }
  apply_sigmoid_to_exponents(activations + 2 * width, width);
#pragma GCC ivdep
  for (Index i = 0; i < width; ++i) {
    const float update = activations[width + i], candidate = 2 * activations[2 * width + i] - 1;
    activations[2 * width + i] = candidate;
    state[i] = candidate + update * (previous_state[i] - candidate);
    activations[3 * width + i] = hidden_gates[2 * width + i];
  }
}

// `carried_grad` enters as the next step's gradient for this state. It leaves as the part of the
// previous state's gradient that bypasses the hidden projection.
void backpropagate_gates(Index width, const float* __restrict state_grad,
                         const float* __restrict previous_state,
                         const float* __restrict activations, float* __restrict carried_grad,
                         float* __restrict input_gate_grads, float* __restrict hidden_gate_grads) {
#pragma GCC ivdep
  for (Index i = 0; i < width; ++i) {
    const float reset = activations[i], update = activations[width + i],
                candidate = activations[2 * width + i], projection = activations[3 * width + i];
    const float total_grad = state_grad[i] + carried_grad[i];
    const float candidate_grad = total_grad * (1 - update) * (1 - candidate * candidate);
    carried_grad[i] = total_grad * update;
    input_gate_grads[i] = hidden_gate_grads[i] = candidate_grad * projection * reset * (1 - reset);
    input_gate_grads[width + i] = hidden_gate_grads[width + i] =
        total_grad * (previous_state[i] - candidate) * update * (1 - update);
    input_gate_grads[2 * width + i] = candidate_grad;
    hidden_gate_grads[2 * width + i] = candidate_grad * reset;
  }
}

// A present step of one sequence.
struct Transition {
  Index sequence;               // within the block
  Index row;                    // of the inputs and outputs
  const float* previous_state;  // null if it is zero
  bool has_previous_row;        // whether the previous state is an output, and needs a gradient
};

// Returns the row of the element of `transitions` that follows `current`, or of the last one.
inline Index get_next_row(const Transition& current, std::span<const Transition> transitions) {
  return std::min(&current + 1, &transitions.back())->row;
}

// Lists the transitions of a block of sequences, step by step in the order of the scan.
class BlockSchedule {
 public:
  BlockSchedule(const GruSequences& sequences, ConstMatrix states)
      : sequences_(sequences), states_(states) {}

  void plan_block(Index first_sequence) {
    const Index step_count = sequences_.row_indices.row_count;
    const Index sequence_count =
        std::min(kSequenceBlockSize, sequences_.row_indices.column_count - first_sequence);
    const ConstMatrix& initial_state = sequences_.initial_state;
    cursors_.clear();
    for (Index i = 0; i < sequence_count; ++i)
      cursors_.push_back(
          {i, -1, initial_state ? initial_state[first_sequence + i] : nullptr, false});
    transitions_.clear();
    step_offsets_.assign(1, 0);
    for (Index position = 0; position < step_count; ++position) {
      const Index step = sequences_.is_reversed ? step_count - 1 - position : position;
      for (Transition& cursor : cursors_) {
        const Index sequence = first_sequence + cursor.sequence;
        if (sequences_.resets && sequences_.resets[step][sequence])
          cursor = {cursor.sequence, -1, nullptr, false};
        cursor.row = sequences_.row_indices[step][sequence];
        if (cursor.row < 0) continue;
        transitions_.push_back(cursor);
        cursor = {cursor.sequence, -1, states_[cursor.row], true};
      }
      step_offsets_.push_back(transitions_.size());
    }
  }

  std::span<const Transition> get_step(Index position) const {
    return {transitions_.data() + step_offsets_[position],
            transitions_.data() + step_offsets_[position + 1]};
  }

  // Each sequence's `previous_state` is its final state.
  std::span<const Transition> get_sequence_ends() const { return cursors_; }

 private:
  const GruSequences& sequences_;
  ConstMatrix states_;
  std::vector<Transition> cursors_, transitions_;
  std::vector<std::size_t> step_offsets_;
};

class ForwardScan {
 public:
  explicit ForwardScan(const GruForward& gru) : gru_(gru) {
    weight_.pack_transposed(gru.sequences.weight);
    fill_zeros(zero_state_);
  }

  void run_block(Index first_sequence) {
    schedule_.plan_block(first_sequence);
    for (Index position = 0; position < gru_.sequences.row_indices.row_count; ++position) {
      const std::span<const Transition> transitions = schedule_.get_step(position);
      for (const Transition& transition : transitions) {
        if (!transition.previous_state) {
          prefetch_step(get_next_row(transition, transitions));
          write_state(transition.row, gru_.bias, zero_state_.data);
          continue;
        }
        std::copy_n(transition.previous_state, width_, previous_states_[pending_count_]);
        pending_rows_[pending_count_++] = transition.row;
        if (pending_count_ == kRowBlockSize) advance_pending_rows();
      }
      advance_pending_rows();
    }
    for (const Transition& end : schedule_.get_sequence_ends())
      std::copy_n(end.previous_state ? end.previous_state : zero_state_.data, width_,
                  gru_.final_state[first_sequence + end.sequence]);
  }

 private:
  void advance_pending_rows() {
    multiply_packed(previous_states_.slice_rows(0, pending_count_), weight_,
                    {.addend = {gru_.bias, pending_count_, 3 * width_, 0}}, hidden_gates_);
    for (Index i = 0; i < pending_count_; ++i) {
      prefetch_step(pending_rows_[std::min(i + 1, pending_count_ - 1)]);
      write_state(pending_rows_[i], hidden_gates_[i], previous_states_[i]);
    }
    pending_count_ = 0;
  }

  [[gnu::always_inline]] void prefetch_step(Index row) const {
    prefetch_row(gru_.input_gates, row);
    prefetch_row(gru_.activations, row);
    prefetch_row(gru_.states, row);
  }

  void write_state(Index row, const float* hidden_gates, const float* previous_state) {
    float* activations = gru_.activations ? gru_.activations[row] : unsaved_activations_.data;
    apply_gates(width_, gru_.input_gates[row], hidden_gates, previous_state, activations,
                gru_.states[row]);
  }

  const GruForward& gru_;
  const Index width_ = gru_.states.column_count;
  BlockSchedule schedule_{gru_.sequences, gru_.states};
  PackedMatrix weight_{width_, 3 * width_};
  ScratchMatrix zero_state_{1, width_}, unsaved_activations_{1, kGruActivationCount * width_};
  // The rows that wait for their hidden projection.
  ScratchMatrix previous_states_{kRowBlockSize, width_}, hidden_gates_{kRowBlockSize, 3 * width_};
  Index pending_rows_[kRowBlockSize], pending_count_ = 0;
};

class BackwardScan {
 public:
  explicit BackwardScan(const GruBackward& gru) : gru_(gru) {
    weight_.pack_rows(gru.sequences.weight);
    fill_zeros(zero_state_);
    fill_zeros(gru.weight_grad);
    std::fill_n(gru.bias_grad, 3 * width_, 0.0f);
  }

  void run_block(Index first_sequence) {
    schedule_.plan_block(first_sequence);
    fill_zeros(carried_grads_);
    for (Index position = gru_.sequences.row_indices.row_count; position-- > 0;) {
      run_step(schedule_.get_step(position));
      if (pending_count_ >= kMinPendingRowCount) add_pending_weight_grad();
    }
  }

  void add_pending_weight_grad() {
    const ConstMatrix grads = hidden_gate_grads_.slice_rows(0, pending_count_);
    packed_states_.pack_rows(previous_states_.slice_rows(0, pending_count_));
    add_transposed_product(grads, packed_states_, gru_.weight_grad);
    add_column_sums(grads, gru_.bias_grad);
    pending_count_ = 0;
  }

 private:
  static constexpr Index kMaxPendingRowCount = kMinPendingRowCount + kSequenceBlockSize;

  void run_step(std::span<const Transition> transitions) {
    const Index first_pending = pending_count_;
    for (const Transition& transition : transitions) {
      if (transition.has_previous_row)
        backpropagate_transition(transition, get_next_row(transition, transitions));
    }
    multiply_packed(hidden_gate_grads_.slice_rows(first_pending, pending_count_ - first_pending),
                    weight_, {}, projected_grads_);
    Index projected_row = 0;
    for (const Transition& transition : transitions) {
      float* __restrict carried_grad = carried_grads_[transition.sequence];
      if (transition.has_previous_row) {
        const float* __restrict projected_grad = projected_grads_[projected_row++];
        for (Index i = 0; i < width_; ++i) carried_grad[i] += projected_grad[i];
      } else {
        backpropagate_transition(transition, get_next_row(transition, transitions));
        std::fill_n(carried_grad, width_, 0.0f);
      }
    }
  }

  void backpropagate_transition(const Transition& transition, Index next_row) {
    prefetch_row(gru_.state_grads, next_row);
    prefetch_row(gru_.activations, next_row);
    prefetch_row(gru_.input_gate_grads, next_row);
    const Index row = transition.row;
    const float* previous_state = transition.previous_state;
    backpropagate_gates(width_, gru_.state_grads[row],
                        previous_state ? previous_state : zero_state_.data, gru_.activations[row],
                        carried_grads_[transition.sequence], gru_.input_gate_grads[row],
                        hidden_gate_grads_[pending_count_]);
    if (previous_state) {
      std::copy_n(previous_state, width_, previous_states_[pending_count_++]);
    } else {  // A zero state contributes only to the bias gradient.
      const float* __restrict grads = hidden_gate_grads_[pending_count_];
      for (Index i = 0; i < 3 * width_; ++i) gru_.bias_grad[i] += grads[i];
    }
  }

  const GruBackward& gru_;
  const Index width_ = gru_.states.column_count;
  BlockSchedule schedule_{gru_.sequences, gru_.states};
  PackedMatrix weight_{3 * width_, width_}, packed_states_{kMaxPendingRowCount, width_};
  ScratchMatrix zero_state_{1, width_};
  ScratchMatrix carried_grads_{kSequenceBlockSize, width_};
  ScratchMatrix projected_grads_{kSequenceBlockSize, width_};
  // The rows that are not yet in the weight gradient.
  ScratchMatrix previous_states_{kMaxPendingRowCount, width_};
  ScratchMatrix hidden_gate_grads_{kMaxPendingRowCount, 3 * width_};
  Index pending_count_ = 0;
};

}  // namespace

void scan_gru(const GruForward& gru) {
  ForwardScan scan(gru);
  const Index sequence_count = gru.sequences.row_indices.column_count;
  for (Index first = 0; first < sequence_count; first += kSequenceBlockSize) scan.run_block(first);
}

void backpropagate_gru(const GruBackward& gru) {
  BackwardScan scan(gru);
  const Index sequence_count = gru.sequences.row_indices.column_count;
  for (Index first = 0; first < sequence_count; first += kSequenceBlockSize) scan.run_block(first);
  scan.add_pending_weight_grad();
}

}  // namespace simyard::kernels::SIMD_LEVEL
