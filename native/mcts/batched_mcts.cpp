#include "mcts/batched_mcts.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/simd_dispatch.hpp"
#include "mcts/softmax.hpp"

namespace simyard::search {

BatchedMcts::BatchedMcts(const std::string& simulator, const Settings& settings,
                         std::size_t tree_count, SearchConfig config, std::size_t thread_count)
    : config_(config),
      pool_(make_pool(simulator, settings, {.envs = tree_count * config.lanes})),
      mask_field_(get_layout().masks),
      status_field_(get_layout().status),
      selection_rngs_(tree_count),
      chance_rngs_(tree_count),
      simulations_(tree_count * config.lanes),
      actions_(simulations_.size()),
      thread_pool_(std::min(thread_count, tree_count)) {
  const Spec& spec = pool_->get_spec();
  if (spec.agents != 1 || spec.heads.size() != 1) {
    throw_error<OptionError>("search needs one agent with one action head, not ", spec.agents,
                             " with ", spec.heads.size());
  }
  action_count_ = spec.heads[0].choices;
  root_masks_ = std::make_unique<bool[]>(tree_count * get_action_count());
  for (const Field& field : get_layout().step) row_bytes_.push_back(field.get_row_bytes());
  for (std::size_t tree = 0; tree < tree_count; ++tree)
    trees_.emplace_back(get_action_count(), config_);
}

std::size_t BatchedMcts::compute_tree_bytes(int action_count, const SearchConfig& config) {
  return Tree::compute_bytes(action_count, config) +
         config.lanes * (sizeof(Simulation) + config.depth * sizeof(Edge));
}

template <class Job>
void BatchedMcts::for_each_row(Job job) {
  thread_pool_.parallel_for(root_count_, [&](IndexRange trees) {
    std::vector<float> scores(action_count_);
    for (std::size_t row = trees.begin * config_.lanes; row < trees.end * config_.lanes; ++row)
      job(row, std::span(scores));
  });
}

void BatchedMcts::init_roots(std::string_view snapshot, std::size_t tree_count, std::uint64_t seed,
                             std::uint64_t first_tree, Arrays out) {
  if (tree_count == 0 || tree_count > trees_.size()) {
    throw_error<UsageError>("tree_count must be from 1 to ", trees_.size(), ", not ", tree_count);
  }
  pool_->load_roots(snapshot, tree_count);
  if (root_count_ == 0) {
    // Unused rows also need a valid state, because write_outputs reads every row.
    for (std::size_t row = 0; row < get_max_rows(); ++row) pool_->clone_root(0, row, Random(seed));
  }
  root_count_ = tree_count;
  remaining_simulations_ = config_.simulations;
  arrays_.assign(out.begin(), out.end());
  for_each_row([&](std::size_t row, std::span<float>) {
    if (row % config_.lanes == 0) trees_[row / config_.lanes].clear();
    pool_->clone_root(row / config_.lanes, row, Random(seed));
    simulations_[row].path.clear();
    simulations_[row].leaf = Tree::kRoot;
    simulations_[row].running = false;
  });
  pool_->write_outputs(out);
  for (std::size_t tree = 0; tree < tree_count; ++tree) {
    const Random tree_rng = Random(seed).derive_stream(first_tree + tree);
    selection_rngs_[tree] = tree_rng.derive_stream(0);
    chance_rngs_[tree] = tree_rng.derive_stream(1);
    std::copy_n(get_output<bool>(mask_field_, tree * config_.lanes), get_action_count(),
                &root_masks_[tree * get_action_count()]);
  }
}

void BatchedMcts::set_priors(const float* logits) {
  for_each_row([&](std::size_t row, std::span<float>) {
    const int leaf = simulations_[row].leaf;
    if (leaf >= 0) trees_[row / config_.lanes].set_priors(leaf, logits + row * get_action_count());
  });
}

bool BatchedMcts::select_leaves() {
  const int lanes = std::min(config_.lanes, remaining_simulations_);
  remaining_simulations_ -= lanes;
  for_each_row([&](std::size_t row, std::span<float> scores) {
    Simulation& simulation = simulations_[row];
    simulation.path.clear();
    simulation.leaf = -1;
    simulation.running = static_cast<int>(row % config_.lanes) < lanes;
    simulation.rollout_return = 0;
    simulation.discount = 1;
    if (simulation.running) select_leaf(row, scores);
  });
  return lanes > 0;
}

void BatchedMcts::select_leaf(std::size_t row, std::span<float> scores) {
  const std::size_t index = row / config_.lanes;
  Tree& tree = trees_[index];
  Simulation& simulation = simulations_[row];
  int node = Tree::kRoot;
  int action = tree.select_action(node, &root_masks_[index * get_action_count()],
                                  selection_rngs_[index], scores);

  // Common random numbers: the n-th visit of every root action uses the same random stream, which
  // reduces the variance of their differences.
  const auto sample_index =
      static_cast<std::uint64_t>(tree.get_action_stats(node, Tree::kVisitCount)[action]);
  const Random simulation_rng = chance_rngs_[index].derive_stream(sample_index);
  pool_->clone_root(index, row, simulation_rng.derive_stream(0));
  simulation.random = simulation_rng.derive_stream(1);
  while (true) {
    simulation.path.push_back(step_row(row, node, action));
    if (!simulation.running || std::ssize(simulation.path) == config_.depth) return;
    node = tree.find_or_add_child(node, action, hash_observation(row));
    if (!tree.is_expanded(node)) break;
    action =
        tree.select_action(node, get_output<bool>(mask_field_, row), simulation.random, scores);
  }
  simulation.leaf = node;
}

// Steps one row. The discount is 0 after termination; after truncation, the return still bootstraps
// from the value of the last state.
BatchedMcts::Edge BatchedMcts::step_row(std::size_t row, int node, int action) {
  actions_[row] = action;
  const std::int64_t* const heads[] = {actions_.data()};
  pool_->step_slot(row, heads);
  const bool terminated = *get_output<bool>(status_field_ + Layout::kTerminated, row);
  const float elapsed = *get_output<float>(status_field_ + Layout::kElapsed, row);
  const float discount = elapsed == 1 ? config_.gamma : std::pow(config_.gamma, elapsed);
  simulations_[row].running =
      !terminated && !*get_output<bool>(status_field_ + Layout::kTruncated, row);
  float reward = *get_output<float>(status_field_ + Layout::kReward, row);
  if (terminated && reward < 0) reward -= config_.failure_cost;
  return {node, action, reward * config_.reward_scale, terminated ? 0 : discount};
}

// Returns a hash of the row's observations and mask.
std::uint64_t BatchedMcts::hash_observation(std::size_t row) const {
  std::uint64_t hash = 0;
  for (std::size_t field = 0; field < status_field_; ++field) {
    const std::string_view bytes(get_output<char>(field, row), row_bytes_[field]);
    hash = Random(hash ^ std::hash<std::string_view>{}(bytes)).next();
  }
  return hash;
}

void BatchedMcts::step_rollouts(const float* logits) {
  for_each_row([&](std::size_t row, std::span<float> scores) {
    Simulation& simulation = simulations_[row];
    if (!simulation.running) return;
    std::copy_n(logits + row * get_action_count(), get_action_count(), scores.begin());
    int action = 0;
    dispatch_simd([&] {
      action = sample_softmax(scores, get_output<bool>(mask_field_, row), simulation.random);
    });
    const Edge edge = step_row(row, -1, action);
    simulation.rollout_return += simulation.discount * edge.reward;
    simulation.discount *= edge.discount;
  });
}

void BatchedMcts::backup_values(const float* values) {
  for_each_row([&](std::size_t row, std::span<float>) {
    Tree& tree = trees_[row / config_.lanes];
    Simulation& simulation = simulations_[row];
    if (simulation.leaf >= 0) tree.mark_expanded(simulation.leaf);
    float total_return = simulation.rollout_return + simulation.discount * values[row];
    for (; !simulation.path.empty(); simulation.path.pop_back()) {
      const Edge& edge = simulation.path.back();
      total_return = edge.reward + edge.discount * total_return;
      tree.record_return(edge.node, edge.action, total_return);
    }
    simulation.running = false;
  });
}

}  // namespace simyard::search
