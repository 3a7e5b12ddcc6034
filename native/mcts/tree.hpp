// The statistics of one search tree. A node is a history of actions and observations, so the search
// can condition on past random outcomes but never on future ones.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "core/random.hpp"
#include "mcts/config.hpp"

namespace simyard::search {

class Tree {
 public:
  static constexpr int kRoot = 0;

  // A node's statistics per action. Floats represent the counts exactly up to the simulation limit.
  enum ActionStat { kVisitCount, kReturnCount, kMeanReturn, kActionStatCount };

  // `config` must outlive the tree.
  Tree(int action_count, const SearchConfig& config);
  // Returns the maximum memory of one tree.
  static std::size_t compute_bytes(int action_count, const SearchConfig& config);

  // Resets the tree to an unvisited root.
  void clear();

  std::span<const float> get_action_stats(int node, ActionStat kind) const {
    return {&action_stats_[get_stat_offset(node, kind)], action_count_};
  }
  // Returns whether actions may be selected at `node`. A node is a leaf until its first backup.
  bool is_expanded(int node) const { return nodes_[node].expanded; }
  // Returns the child for `action` and the resulting observation, adding it if it is new.
  int find_or_add_child(int node, int action, std::uint64_t observation_hash);

  void set_priors(int node, const float* logits);
  // Samples an action and counts its visit immediately, so that concurrent simulations diversify.
  // `scores` is scratch space with one element per action.
  int select_action(int node, const bool* legal, Random& random, std::span<float> scores);
  void mark_expanded(int node) { nodes_[node].expanded = true; }
  void record_return(int node, int action, float total_return);

 private:
  struct Node {
    float mean = 0;  // The mean of the backed-up returns.
    float min_return = std::numeric_limits<float>::max(),
          max_return = std::numeric_limits<float>::lowest();
    std::int32_t visit_count = 0, return_count = 0;
    // The block in `action_stats_`. Most nodes are never visited, and share block 0.
    std::int32_t block = 0;
    bool expanded = false;
  };

  struct Child {
    std::uint64_t key = 0;  // A hash of the edge and the observation.
    int node = kRoot;       // The root is never a child, so kRoot marks an empty entry.
  };

  static std::size_t get_max_nodes(const SearchConfig& config);
  static std::size_t get_child_table_size(const SearchConfig& config);
  std::size_t get_stat_offset(int node, ActionStat kind) const {
    return (static_cast<std::size_t>(nodes_[node].block) * kActionStatCount + kind) * action_count_;
  }
  void add_node();
  void compute_scores(int node, std::span<float> scores) const;

  const SearchConfig* config_;
  std::size_t action_count_;
  std::vector<Node> nodes_;
  std::vector<float> priors_;        // [nodes, choices]
  std::vector<float> action_stats_;  // [blocks, kActionStatCount, actions]
  std::vector<Child> children_;      // A hash table with linear probing.
};

}  // namespace simyard::search
