// Binds ActionValidator for envs whose simulators run outside this module.
#include "core/action_validator.hpp"

#include "bindings/actions.hpp"
#include "bindings/bindings.hpp"

namespace simyard {
namespace {

class PythonActionValidator {
 public:
  PythonActionValidator(const std::vector<std::pair<std::string, int>>& heads, int agents,
                        std::size_t envs, std::uint64_t first_slot)
      : validator_(to_heads(heads), agents, envs, first_slot),
        actions_(heads.size(), envs, agents),
        all_envs_{0, 0, envs} {
    for (const auto& [name, choices] : heads)
      masks_.emplace_back(Field{name, Type::kBool, {agents, choices}});
  }

  void seed(std::uint64_t seed) { validator_.seed(seed); }
  SamplerState get_sampler_state() const { return validator_.get_sampler_state(); }
  void set_sampler_state(SamplerState state) { validator_.set_sampler_state(state); }

  void store_masks(const py::list& masks) {
    for (std::size_t head = 0; head < masks_.size(); ++head) {
      const void* mask =
          masks_[head].check_array(masks[head], all_envs_.end, /*writable=*/false).data();
      validator_.store_masks(head, static_cast<const std::byte*>(mask), all_envs_);
    }
  }

  void check_actions(const py::list& actions, std::string_view paused) {
    validator_.check(actions_.read(actions), to_paused(paused), all_envs_);
  }

  py::list sample() {
    py::list arrays;
    validator_.advance_draw_count();
    validator_.sample(actions_.allocate(arrays), all_envs_);
    return arrays;
  }

 private:
  static std::vector<Head> to_heads(const std::vector<std::pair<std::string, int>>& pairs) {
    std::vector<Head> heads;
    for (const auto& [name, choices] : pairs) heads.push_back({name, choices});
    return heads;
  }

  ActionValidator validator_;
  ActionArrays actions_;
  std::vector<ArrayAllocator> masks_;
  IndexRange all_envs_;
};

}  // namespace

void bind_action_validator(py::module_& module) {
  using namespace py::literals;
  py::class_<PythonActionValidator>(module, "ActionValidator")
      .def(py::init<const std::vector<std::pair<std::string, int>>&, int, std::size_t,
                    std::uint64_t>(),
           "heads"_a, "agents"_a, "num_envs"_a, "first_slot"_a)
      .def("seed", &PythonActionValidator::seed)
      .def_property("sampler_state", &PythonActionValidator::get_sampler_state,
                    &PythonActionValidator::set_sampler_state)
      .def("store_masks", &PythonActionValidator::store_masks)
      .def("check_actions", &PythonActionValidator::check_actions)
      .def("sample", &PythonActionValidator::sample);
}

}  // namespace simyard
