#include "tests/wager.hpp"

#include <cmath>
#include <numeric>

#include "core/batch.hpp"
#include "mcts/batched_mcts.hpp"
#include "tests/storage.hpp"

namespace simyard {
namespace {

constexpr int kRounds = 3;
constexpr float kGamma = 0.9f, kCashReward = 0.5f, kGuessReward = 2, kLookDuration = 2;
enum Choice { kCash, kLook, kHeads, kTails, kChoices };

// The agent takes a fixed reward, looks at a coin, or guesses it. The coin is tossed only when it
// is looked at or guessed. Looking takes time and is allowed once. A planner that ignores
// observations never looks, and neither does one that can see future random outcomes.
class Wager {
 public:
  struct Config {
    explicit Config(const Settings&) {}
    Spec get_spec() const {
      return {.version = 1,
              .agents = 1,
              .obs = {{"state", Type::kInt32, {1, 2}}},
              .heads = {{"choice", kChoices}},
              .episode_metrics = {}};
    }
    void draw(Drawing&) const {}
  };

  explicit Wager(const Config&) {}

  void reset(Random random) {
    random_ = random;
    remaining_rounds_ = 1 + random_.uniform_int(kRounds);
    coin_ = 0;
  }
  void reseed(Random random) { random_ = random; }

  StepResult step(Actions actions, std::span<float> reward) {
    const int choice = actions.get(0);
    expect(choice != kLook || !coin_, "step receives no masked action");
    if (!coin_ && choice != kCash) coin_ = kHeads + random_.uniform_int(2);
    reward[0] = choice == kCash ? kCashReward : choice == coin_ ? kGuessReward : 0;
    const bool terminated = --remaining_rounds_ == 0 || choice >= kHeads;
    return {terminated ? EpisodeStatus::kTerminated : EpisodeStatus::kNone,
            choice == kLook ? kLookDuration : 1};
  }

  void write_observation(Row row) const {
    row.get_field<std::int32_t>(0)[0] = remaining_rounds_;
    row.get_field<std::int32_t>(0)[1] = coin_;
  }
  void write_action_masks(MaskBuffers buffers) const {
    for (int choice = 0; choice < kChoices; ++choice)
      buffers.masks.get_field<bool>(0)[choice] = choice != kLook || !coin_;
    *buffers.alive = *buffers.active = true;
  }
  void write_episode_metrics(Row) const {}
  void draw(Drawing&) const {}

  void save(Writer& writer) const {
    writer.write(remaining_rounds_);
    writer.write(random_);
  }
  void load(Reader& reader) {
    remaining_rounds_ = reader.read<int>();
    random_ = reader.read<Random>();
  }

 private:
  Random random_;
  int remaining_rounds_ = 0, coin_ = 0;  // `coin_` is 0 until it is tossed.
};

const Registration<Wager> kWager("wager");

// Computes the optimal value by dynamic programming.
float compute_optimal_value(int remaining_rounds, bool is_coin_known) {
  if (remaining_rounds == 0) return 0;
  const float cash =
      kCashReward + kGamma * compute_optimal_value(remaining_rounds - 1, is_coin_known);
  if (is_coin_known) return std::max(cash, kGuessReward);
  return std::max(
      {cash, kGuessReward / 2,
       std::pow(kGamma, kLookDuration) * compute_optimal_value(remaining_rounds - 1, true)});
}

}  // namespace

int check_search_values(int simulations) {
  constexpr std::size_t kTrees = 12;
  const search::SearchConfig config(Settings::Table{{"simulations", simulations},
                                                    {"lanes", 3},
                                                    {"depth", kRounds},
                                                    {"exploration", 0.5},
                                                    {"temperature", 0.02},
                                                    {"prior_weight", 1},
                                                    {"gamma", kGamma},
                                                    {"reward_scale", 1},
                                                    {"failure_cost", 0.0}});
  const auto pool = make_pool("wager", {}, {.envs = kTrees});
  Storage initial_step(pool->get_layout().step, kTrees, std::byte{0});
  pool->reset({}, initial_step.memory);
  std::vector<std::int64_t> all_slots(kTrees);
  std::iota(all_slots.begin(), all_slots.end(), 0);

  search::BatchedMcts mcts("wager", {}, kTrees + 1, config);
  Storage outputs(mcts.get_layout().step, mcts.get_max_rows(), std::byte{0});
  mcts.init_roots(pool->snapshot(all_slots), kTrees, 1, 0, outputs.memory);
  const std::vector<float> logits(mcts.get_row_count() * kChoices), values(mcts.get_row_count());
  while (mcts.select_leaves()) {
    mcts.set_priors(logits.data());
    mcts.step_rollouts(logits.data());
    mcts.backup_values(values.data());
  }

  for (std::size_t tree = 0; tree < kTrees; ++tree) {
    const int remaining_rounds =
        reinterpret_cast<const std::int32_t*>(initial_step.memory[0])[2 * tree];
    using search::Tree;
    const auto visits = mcts.get_tree(tree).get_action_stats(Tree::kRoot, Tree::kReturnCount);
    const auto best = std::ranges::max_element(visits) - visits.begin();
    const float value = mcts.get_tree(tree).get_action_stats(Tree::kRoot, Tree::kMeanReturn)[best];
    expect(std::accumulate(visits.begin(), visits.end(), 0) == simulations,
           "the root return counts sum to the simulation count");
    expect(std::abs(value - compute_optimal_value(remaining_rounds, false)) < 0.04f,
           "the most visited action has the optimal value");
  }
  return kTrees;
}

}  // namespace simyard
