#include "mcts/tree.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/simd_dispatch.hpp"
#include "mcts/softmax.hpp"

namespace simyard::search {

Tree::Tree(int action_count, const SearchConfig& config)
    : config_(&config), action_count_(action_count), children_(get_child_table_size(config)) {
  nodes_.reserve(get_max_nodes(config));
  priors_.reserve(get_max_nodes(config) * action_count_);
  action_stats_.reserve((get_max_nodes(config) + 1) * kActionStatCount * action_count_);
}

// Each simulation adds at most one node, and none at the depth limit.
std::size_t Tree::get_max_nodes(const SearchConfig& config) {
  return config.depth > 1 ? config.simulations + 1 : 1;
}

std::size_t Tree::get_child_table_size(const SearchConfig& config) {
  return std::bit_ceil(get_max_nodes(config) * 5 / 4);
}

std::size_t Tree::compute_bytes(int action_count, const SearchConfig& config) {
  const std::size_t node_bytes =
      sizeof(Node) + (1 + kActionStatCount) * action_count * sizeof(float);
  return sizeof(Tree) + (get_max_nodes(config) + 1) * node_bytes +
         get_child_table_size(config) * sizeof(Child);
}

void Tree::clear() {
  nodes_.clear();
  priors_.clear();
  action_stats_.assign(kActionStatCount * action_count_, 0);
  std::ranges::fill(children_, Child{});
  add_node();
}

void Tree::add_node() {
  nodes_.emplace_back();
  priors_.resize(priors_.size() + action_count_);
}

int Tree::find_or_add_child(int node, int action, std::uint64_t observation_hash) {
  const std::uint64_t key =
      Random(observation_hash).derive_stream(node * action_count_ + action).next();
  for (std::uint64_t probe = key;; ++probe) {
    Child& entry = children_[probe & (children_.size() - 1)];
    if (entry.node == kRoot) {
      entry = {key, static_cast<int>(nodes_.size())};
      add_node();
    }
    if (entry.key == key) return entry.node;
  }
}

void Tree::set_priors(int node, const float* logits) {
  std::copy_n(logits, action_count_, &priors_[node * action_count_]);
}

int Tree::select_action(int node, const bool* legal, Random& random, std::span<float> scores) {
  int action = 0;
  dispatch_simd([&] {
    compute_scores(node, scores);
    action = sample_softmax(scores, legal, random);
  });
  if (nodes_[node].visit_count++ == 0) {
    nodes_[node].block =
        static_cast<std::int32_t>(action_stats_.size() / (kActionStatCount * action_count_));
    action_stats_.resize(action_stats_.size() + kActionStatCount * action_count_);
  }
  ++action_stats_[get_stat_offset(node, kVisitCount) + action];
  return action;
}

// Computes each action's upper confidence bound divided by the temperature, plus its weighted
// prior. Returns are normalized by the range observed at this node, so no setting depends on the
// reward scale. An action without a return is assigned the node's mean.
void Tree::compute_scores(int node, std::span<float> scores) const {
  const Node node_stats = nodes_[node];
  const float inverse_temperature = 1 / config_->temperature, prior_weight = config_->prior_weight;
  const float value_scale =
      node_stats.max_return > node_stats.min_return
          ? inverse_temperature / (node_stats.max_return - node_stats.min_return)
          : 0;
  const float exploration_scale = inverse_temperature * config_->exploration *
                                  std::sqrt(std::log(node_stats.visit_count + 1.0f));
  const float *visit_count = get_action_stats(node, kVisitCount).data(),
              *return_count = get_action_stats(node, kReturnCount).data();
  const float *mean = get_action_stats(node, kMeanReturn).data(),
              *prior = &priors_[node * action_count_];
  float* __restrict out = scores.data();
  for (std::size_t action = 0; action < scores.size(); ++action) {
    const auto has_return = static_cast<float>(std::min(static_cast<int>(return_count[action]), 1));
    out[action] = has_return * (mean[action] - node_stats.mean) * value_scale +
                  exploration_scale / std::sqrt(visit_count[action] + 1) +
                  prior_weight * prior[action];
  }
}

void Tree::record_return(int node, int action, float total_return) {
  Node& node_stats = nodes_[node];
  float& mean = action_stats_[get_stat_offset(node, kMeanReturn) + action];
  mean += (total_return - mean) / ++action_stats_[get_stat_offset(node, kReturnCount) + action];
  node_stats.mean +=
      (total_return - node_stats.mean) / static_cast<float>(++node_stats.return_count);
  node_stats.min_return = std::min(node_stats.min_return, total_return);
  node_stats.max_return = std::max(node_stats.max_return, total_return);
}

}  // namespace simyard::search
