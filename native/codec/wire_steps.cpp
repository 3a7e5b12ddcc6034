#include "codec/wire_steps.hpp"

#include <algorithm>
#include <cstring>

#include "core/errors.hpp"

namespace simyard {

WireSteps::WireSteps(Pool& pool, std::size_t envs, BatchCodec codec)
    : pool_(pool), codec_(std::move(codec)) {
  const auto same_size = [](const Field& a, const Field& b) {
    return a.get_row_bytes() == b.get_row_bytes();
  };
  const Layout& layout = pool.get_layout();
  const std::vector<Field> sources = codec_.get_sources();
  std::vector<Field> fields = layout.get_fields();
  // Without OpenRequest.final_step, the batch ends before the final masks.
  if (sources.size() < fields.size()) fields.resize(layout.step.size() + layout.final_masks);
  if (codec_.get_env_count() != envs || codec_.get_step_field_count() != layout.step.size() ||
      !std::ranges::equal(sources, fields, same_size)) {
    throw_error<UsageError>("the codec's fields do not match this pool's");
  }
  const std::size_t heads = pool.get_spec().heads.size(),
                    actions_per_head = envs * pool.get_spec().agents;
  actions_.resize(heads * actions_per_head);
  for (std::size_t head = 0; head < heads; ++head)
    heads_.push_back(&actions_[head * actions_per_head]);
  final_step_.resize(pool.get_layout().final_step, 0);
}

std::size_t WireSteps::step(std::string_view actions, Paused paused) {
  step_.resize(pool_.get_layout().step, codec_.get_env_count());
  return step_pool(actions, paused);
}

std::size_t WireSteps::step_into(std::string_view actions, Paused paused,
                                 std::span<std::byte> wire) {
  const std::size_t max_bytes = codec_.get_max_bytes(codec_.get_env_count());
  if (wire.size() < max_bytes)
    throw_error<UsageError>("buffer must have ", max_bytes, " bytes, not ", wire.size());
  const std::vector<Field>& fields = pool_.get_layout().step;
  step_.arrays.resize(fields.size());
  step_.memory.resize(fields.size());
  for (std::size_t field = 0; field < fields.size(); ++field) {
    std::byte* position = codec_.find_plain_field(field, wire.data());
    step_.arrays[field].resize(position ? 0
                                        : codec_.get_env_count() * fields[field].get_row_bytes());
    step_.memory[field] = position ? position : step_.arrays[field].data();
  }
  return step_pool(actions, paused);
}

std::size_t WireSteps::step_pool(std::string_view actions, Paused paused) {
  std::int32_t choice;
  if (actions.size() != actions_.size() * sizeof choice) {
    throw_error<ActionError>("actions must be int32 [heads, envs, agents] = [", heads_.size(), ", ",
                             codec_.get_env_count(), ", ", pool_.get_spec().agents,
                             "]: ", actions_.size() * sizeof choice, " bytes, not ",
                             actions.size());
  }
  for (std::size_t index = 0; index < actions_.size(); ++index) {
    std::memcpy(&choice, actions.data() + index * sizeof choice, sizeof choice);
    actions_[index] = choice;
  }
  ended_count_ = pool_.step(heads_, paused, step_.memory);
  if (ended_count_ > 0) {
    final_step_.resize(pool_.get_layout().final_step, ended_count_);
    pool_.copy_final_steps(final_step_.memory);
  }
  return ended_count_;
}

std::size_t WireSteps::encode(std::byte* wire) const {
  return codec_.encode(step_.memory, final_step_.memory, ended_count_, wire);
}

void WireSteps::Storage::resize(const std::vector<Field>& fields, std::size_t rows) {
  arrays.resize(fields.size());
  memory.resize(fields.size());
  for (std::size_t field = 0; field < fields.size(); ++field) {
    arrays[field].resize(rows * fields[field].get_row_bytes());
    memory[field] = arrays[field].data();
  }
}

}  // namespace simyard
