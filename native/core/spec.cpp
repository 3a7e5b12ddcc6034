#include "core/spec.hpp"

#include <functional>
#include <numeric>

namespace simyard {
namespace {

std::size_t get_item_size(Type type) {
  switch (type) {
    case Type::kBool:
    case Type::kUint8: return 1;
    case Type::kInt32:
    case Type::kFloat32: return 4;
    case Type::kInt64:
    case Type::kFloat64: break;
  }
  return 8;
}

Field add_prefix(const std::string& prefix, Field field) {
  field.name = prefix + "/" + field.name;
  return field;
}

Field make_per_env(Field field) {
  field.per_agent = false;
  return field;
}

}  // namespace

std::size_t Field::get_value_count() const {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{});
}

std::size_t Field::get_row_bytes() const { return get_value_count() * get_item_size(type); }

Layout::Layout(const Spec& spec) : masks(spec.obs.size()), status(masks + spec.heads.size()) {
  for (const Field& field : spec.obs) {
    step.push_back(add_prefix("obs", field));
    final_step.push_back(add_prefix("final_obs", field));
  }
  for (const Head& head : spec.heads) {
    step.push_back({"mask/" + head.name, Type::kBool, {spec.agents, head.choices}});
  }
  step.push_back({"reward", Type::kFloat32, {spec.agents}});
  step.push_back({"alive", Type::kBool, {spec.agents}});
  step.push_back({"active", Type::kBool, {spec.agents}});
  step.push_back(make_per_env({"elapsed", Type::kFloat32}));
  step.push_back(make_per_env({"terminated", Type::kBool}));
  step.push_back(make_per_env({"truncated", Type::kBool}));
  final_step.push_back(make_per_env({"episodes/return", Type::kFloat64}));
  final_step.push_back(make_per_env({"episodes/length", Type::kInt64}));
  for (const Field& field : spec.episode_metrics)
    final_step.push_back(make_per_env(add_prefix("episodes", field)));
  final_masks = final_step.size();
  for (const Head& head : spec.heads) {
    final_step.push_back({"final_mask/" + head.name, Type::kBool, {spec.agents, head.choices}});
  }
  final_alive = final_step.size();
  final_step.push_back({"final_alive", Type::kBool, {spec.agents}});
  final_step.push_back({"final_active", Type::kBool, {spec.agents}});
}

std::vector<Field> Layout::get_fields() const {
  std::vector<Field> fields = step;
  fields.insert(fields.end(), final_step.begin(), final_step.end());
  return fields;
}

}  // namespace simyard
