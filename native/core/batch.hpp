// Implements Pool for one Simulator type: threading, action validation, auto-reset, snapshots and
// SIMD dispatch.
#pragma once

#include <algorithm>
#include <vector>

#include "core/action_validator.hpp"
#include "core/final_step_buffer.hpp"
#include "core/pool.hpp"
#include "core/simd_dispatch.hpp"
#include "core/slot.hpp"
#include "core/thread_pool.hpp"

namespace simyard {

template <Simulator Sim>
class Batch final : public Pool {
 public:
  Batch(std::string name, const Settings& settings, const PoolOptions& options)
      : name_(std::move(name)),
        first_slot_(options.first_slot),
        max_steps_(options.max_steps.value_or(kUnlimitedSteps)),
        config_(settings),
        spec_(config_.get_spec()),
        layout_(spec_),
        slots_(options.envs, Slot<Sim>(config_)),
        validator_(spec_.heads, spec_.agents, options.envs, options.first_slot),
        thread_pool_(std::min(options.threads, options.envs)),
        final_steps_(thread_pool_.size(), FinalStepBuffer(layout_.final_step)) {
    for (const Field& field : layout_.step) columns_.push_back({nullptr, field.get_row_bytes()});
    seed_slots(options.seed);
  }

  const Spec& get_spec() const override { return spec_; }
  const Layout& get_layout() const override { return layout_; }

  void reset(std::optional<std::uint64_t> seed, Arrays out) override {
    if (seed) seed_slots(*seed);
    for (Slot<Sim>& slot : slots_) slot.begin_episode(max_steps_);
    write_outputs(out);
  }

  std::size_t step(std::span<const std::int64_t* const> actions, Paused paused,
                   Arrays out) override {
    require_started();
    thread_pool_.parallel_for(slots_.size(),
                              [&](IndexRange range) { validator_.check(actions, paused, range); });
    bind_outputs(out);
    if (!paused.empty()) clear_step_results();
    thread_pool_.parallel_for(slots_.size(), [&](IndexRange range) {
      final_steps_[range.index].clear();
      step_range(range, actions.data(), paused, &final_steps_[range.index]);
      store_masks(range);
    });
    std::size_t ended_count = 0;
    for (const FinalStepBuffer& final_steps : final_steps_) ended_count += final_steps.size();
    return ended_count;
  }

  void copy_final_steps(Arrays out) const override {
    std::size_t row = 0;
    for (const FinalStepBuffer& final_steps : final_steps_) {
      final_steps.copy_to(out, row);
      row += final_steps.size();
    }
  }

  void sample(std::span<std::int64_t* const> actions) override {
    require_started();
    validator_.advance_draw_count();
    thread_pool_.parallel_for(slots_.size(),
                              [&](IndexRange range) { validator_.sample(actions, range); });
  }

  SamplerState get_sampler_state() const override { return validator_.get_sampler_state(); }
  void set_sampler_state(SamplerState state) override { validator_.set_sampler_state(state); }

  std::string snapshot(Slots slots) const override {
    require_started();
    Writer writer;
    for (const std::int64_t slot : slots) {
      writer.begin_record(name_, spec_.version);
      slots_.at(slot).save(writer);
      writer.end_record();
    }
    return std::move(writer).release_bytes();
  }

  void restore(std::string_view snapshot, Slots slots, RestoreOptions options,
               Arrays out) override {
    if (slots.size() < slots_.size()) require_started();
    std::vector<Slot<Sim>> loaded = load_slots(snapshot, slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      Slot<Sim>& slot = slots_.at(slots[i]) = std::move(loaded[i]);
      if (options.seed) {
        slot.seed(*options.seed, first_slot_ + slots[i]);
        slot.sim.reseed(slot.stream.derive_stream(slot.episode_count++));
      }
      if (options.max_steps) slot.max_length = slot.length + *options.max_steps;
    }
    write_outputs(out);
  }

  Drawing draw_background() const override {
    Drawing drawing;
    config_.draw(drawing);
    return drawing;
  }

  Drawing draw_frame(std::int64_t slot) const override {
    require_started();
    Drawing drawing;
    slots_.at(slot).sim.draw(drawing);
    return drawing;
  }

  void select_final_frames(std::span<const std::uint8_t> flags) override {
    if (!flags.empty() && flags.size() != slots_.size()) {
      throw_error<UsageError>("final_frames must have a byte for each of the ", slots_.size(),
                              " envs, not ", flags.size());
    }
    final_frame_flags_.assign(flags.begin(), flags.end());
  }

  std::vector<FinalFrame> get_final_frames() const override {
    std::vector<FinalFrame> frames;
    for (const FinalStepBuffer& final_steps : final_steps_) {
      frames.insert(frames.end(), final_steps.get_frames().begin(), final_steps.get_frames().end());
    }
    return frames;
  }

  void load_roots(std::string_view snapshot, std::size_t count) override {
    roots_ = load_slots(snapshot, count);
  }

  void clone_root(std::size_t root_index, std::size_t slot, Random random) override {
    slots_[slot] = roots_[root_index];
    slots_[slot].sim.reseed(random);
  }

  void write_outputs(Arrays out) override {
    bind_outputs(out);
    clear_step_results();
    thread_pool_.parallel_for(slots_.size(), [&](IndexRange range) {
      final_steps_[range.index].clear();
      for (std::size_t env = range.begin; env < range.end; ++env) write_slot_outputs(env);
      store_masks(range);
    });
    started_ = true;
  }

  void step_slot(std::size_t slot, std::span<const std::int64_t* const> actions) override {
    step_range({0, slot, slot + 1}, actions.data(), {}, nullptr);
  }

 private:
  static constexpr std::size_t kPrefetchDistance = 8;  // In envs.

  void require_started() const {
    if (!started_) throw_error<UsageError>("the env has no episodes yet; call reset() first");
  }

  void seed_slots(std::uint64_t seed) {
    for (std::size_t env = 0; env < slots_.size(); ++env) slots_[env].seed(seed, first_slot_ + env);
    validator_.seed(seed);
  }

  void bind_outputs(Arrays out) {
    for (std::size_t field = 0; field < out.size(); ++field) columns_[field].data = out[field];
  }

  void clear_step_results() {
    for (const auto field :
         {Layout::kReward, Layout::kElapsed, Layout::kTerminated, Layout::kTruncated}) {
      const auto [data, row_bytes] = columns_[layout_.status + field];
      std::fill_n(data, slots_.size() * row_bytes, std::byte{0});
    }
  }

  // Steps the envs in `range`. This is the only function into which the simulator's step is
  // inlined. If `final_steps` is null, an env whose episode ends is not reset.
  void step_range(IndexRange range, const std::int64_t* const* actions, Paused paused,
                  FinalStepBuffer* final_steps) {
    dispatch_simd([&] {
      for (std::size_t env = range.begin; env < range.end; ++env) {
        if constexpr (requires(const Sim sim) { sim.prefetch(); }) {
          if (env + kPrefetchDistance < range.end) slots_[env + kPrefetchDistance].sim.prefetch();
        }
        const bool is_running = paused.empty() || !paused[env];
        const bool ended = is_running && step_simulator(env, Actions(actions, env * spec_.agents));
        if (ended && final_steps) finish_episode(env, *final_steps);
        write_slot_outputs(env, /*write_masks=*/!ended || final_steps);
      }
    });
  }

  // Steps one simulator and writes its reward and status. Returns whether the episode ended.
  bool step_simulator(std::size_t env, Actions actions) {
    Slot<Sim>& slot = slots_[env];
    const Row status(columns_.data() + layout_.status, env);
    const std::span<float> reward(status.get_field<float>(Layout::kReward), spec_.agents);
    auto [episode_status, elapsed] = slot.sim.step(actions, reward);
    for (const float agent_reward : reward) slot.reward_sum += agent_reward;
    if (++slot.length >= slot.max_length && episode_status == EpisodeStatus::kNone)
      episode_status = EpisodeStatus::kTruncated;
    *status.get_field<float>(Layout::kElapsed) = elapsed;
    *status.get_field<bool>(Layout::kTerminated) = episode_status == EpisodeStatus::kTerminated;
    *status.get_field<bool>(Layout::kTruncated) = episode_status == EpisodeStatus::kTruncated;
    return episode_status != EpisodeStatus::kNone;
  }

  void finish_episode(std::size_t env, FinalStepBuffer& final_steps) {
    Slot<Sim>& slot = slots_[env];
    const std::size_t row = final_steps.append_row();
    const Column* summary = final_steps.get_columns() + layout_.masks;
    slot.sim.write_observation(Row(final_steps.get_columns(), row));
    *Row(summary, row).get_field<double>(Layout::kReturn) = slot.reward_sum / spec_.agents;
    *Row(summary, row).get_field<std::int64_t>(Layout::kLength) = slot.length;
    slot.sim.write_episode_metrics(Row(summary + Layout::kEpisodeMetrics, row));
    record_final_masks_and_frame(env, final_steps, row);
    slot.begin_episode(max_steps_);
  }

  // Writes the final masks, alive and active into `row`, and draws the frame if it is selected. It
  // is not inlined, so that the step loop contains one copy of Sim::write_action_masks and none of
  // Sim::draw.
  [[gnu::noinline]] void record_final_masks_and_frame(std::size_t env, FinalStepBuffer& final_steps,
                                                      std::size_t row) {
    const Row agent_status(final_steps.get_columns() + layout_.final_alive, row);
    slots_[env].sim.write_action_masks({Row(final_steps.get_columns() + layout_.final_masks, row),
                                        agent_status.get_field<bool>(0),
                                        agent_status.get_field<bool>(1)});
    if (!final_frame_flags_.empty() && final_frame_flags_[env])
      final_steps.add_frame({env, draw_frame(env)});
  }

  void write_slot_outputs(std::size_t env, bool write_masks = true) const {
    const Sim& sim = slots_[env].sim;
    const Row status(columns_.data() + layout_.status, env);
    if (write_masks) {
      sim.write_action_masks({Row(columns_.data() + layout_.masks, env),
                              status.get_field<bool>(Layout::kAlive),
                              status.get_field<bool>(Layout::kActive)});
    }
    sim.write_observation(Row(columns_.data(), env));
  }

  void store_masks(IndexRange range) {
    for (std::size_t head = 0; head < spec_.heads.size(); ++head) {
      validator_.store_masks(head, columns_[layout_.masks + head].data, range);
    }
  }

  std::vector<Slot<Sim>> load_slots(std::string_view snapshot, std::size_t count) const {
    std::vector<Slot<Sim>> loaded;
    std::size_t record_count = 0;
    for (Reader reader(snapshot); !reader.is_at_end(); ++record_count) {
      Reader record = reader.read_record(name_, spec_.version);
      if (record_count < count) loaded.emplace_back(config_).load(record);
    }
    if (record_count != count) {
      throw_error<SnapshotError>("the snapshot holds ", record_count, " env states, but ", count,
                                 " slots are to be restored");
    }
    return loaded;
  }

  const std::string name_;
  const std::uint64_t first_slot_;
  const std::int64_t max_steps_;
  const typename Sim::Config config_;
  const Spec spec_;
  const Layout layout_;
  std::vector<Slot<Sim>> slots_, roots_;
  ActionValidator validator_;
  ThreadPool thread_pool_;
  std::vector<FinalStepBuffer> final_steps_;     // One per thread.
  std::vector<Column> columns_;                  // Outputs, in the order of Layout::step.
  std::vector<std::uint8_t> final_frame_flags_;  // [envs], or empty if no slot is selected
  bool started_ = false;
};

// An instance at namespace scope registers a simulator under `name`, for both C++ and Python.
template <Simulator Sim>
struct Registration {
  explicit Registration(const char* name) {
    get_simulator_registry()[name] = [](const std::string& simulator_name, const Settings& settings,
                                        const PoolOptions& options) -> std::unique_ptr<Pool> {
      return std::make_unique<Batch<Sim>>(simulator_name, settings, options);
    };
  }
};

}  // namespace simyard
