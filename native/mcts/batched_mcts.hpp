// Monte Carlo tree search from many roots in lockstep, so that a network evaluates them as one
// batch.
//
// Call init_roots and optionally set_priors. Then, while select_leaves returns true: optionally
// set_priors, step_rollouts any number of times, and backup_values.
//
// Each call writes to the output arrays the states whose logits or values the next call needs. A
// tree has `lanes` consecutive rows. Trees store no env states: each simulation replays its actions
// from a reseeded copy of the root. Each tree is advanced by one thread at a time and has its own
// random streams, so the results do not depend on the thread count.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/pool.hpp"
#include "core/random.hpp"
#include "core/thread_pool.hpp"
#include "mcts/tree.hpp"

namespace simyard::search {

class BatchedMcts {
 public:
  // Throws OptionError unless the simulator has one agent with one action head.
  BatchedMcts(const std::string& simulator, const Settings& settings, std::size_t tree_count,
              SearchConfig config, std::size_t thread_count = 1);
  BatchedMcts(const BatchedMcts&) = delete;
  // Returns the maximum memory of one tree and its lanes, excluding their env states.
  static std::size_t compute_tree_bytes(int action_count, const SearchConfig& config);

  const Layout& get_layout() const { return pool_->get_layout(); }
  std::size_t get_action_count() const { return action_count_; }
  std::size_t get_max_rows() const { return simulations_.size(); }
  std::size_t get_row_count() const { return root_count_ * config_.lanes; }
  std::size_t get_root_count() const { return root_count_; }
  const Tree& get_tree(std::size_t index) const { return trees_[index]; }

  // Starts a tree at each state in `snapshot`. A tree's random streams depend on `seed` and on its
  // index plus `first_tree`. `out` has get_max_rows() rows, and every later call writes to it.
  void init_roots(std::string_view snapshot, std::size_t tree_count, std::uint64_t seed,
                  std::uint64_t first_tree, Arrays out);
  // Sets the priors of the new nodes from `logits`, shaped [rows, actions].
  void set_priors(const float* logits);
  // Runs the selection phase in each lane. Returns false if no simulations remain.
  bool select_leaves();
  // Advances each running rollout by one action sampled from `logits`.
  void step_rollouts(const float* logits);
  // Bootstraps each rollout from `values`, shaped [rows], and backs up the returns along its path.
  void backup_values(const float* values);

 private:
  struct Edge {
    int node, action;
    float reward, discount;
  };

  // The state of one simulation in progress.
  struct Simulation {
    std::vector<Edge> path;                  // The edges inside the tree.
    int leaf = -1;                           // The leaf node, or -1 if there is none.
    bool running = false;                    // Whether its episode is in progress.
    float rollout_return = 0, discount = 1;  // Accumulated from the leaf.
    Random random;
  };

  // Calls `job(row, scores)` for each row in use, in parallel over the trees. `scores` is scratch
  // space with one element per action.
  template <class Job>
  void for_each_row(Job job);
  void select_leaf(std::size_t row, std::span<float> scores);
  Edge step_row(std::size_t row, int node, int action);
  std::uint64_t hash_observation(std::size_t row) const;

  template <class T>
  const T* get_output(std::size_t field, std::size_t row) const {
    return reinterpret_cast<const T*>(arrays_[field] + row * row_bytes_[field]);
  }

  const SearchConfig config_;
  std::unique_ptr<Pool> pool_;
  std::size_t mask_field_, status_field_;  // Layout::masks and Layout::status.
  std::vector<std::byte*> arrays_;
  std::vector<std::size_t> row_bytes_;
  std::vector<Tree> trees_;
  std::vector<Random> selection_rngs_, chance_rngs_;  // One per tree.
  std::unique_ptr<bool[]> root_masks_;                // [trees, choices]
  std::vector<Simulation> simulations_;               // One per row, like `actions_`.
  std::vector<std::int64_t> actions_;
  std::size_t action_count_ = 0;
  ThreadPool thread_pool_;
  std::size_t root_count_ = 0;     // 0 before the first `init_roots`.
  int remaining_simulations_ = 0;  // Per tree.
};

}  // namespace simyard::search
