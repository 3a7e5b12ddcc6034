// Binds Pool. Each call returns its arrays as one list, in Layout order.
#include "core/pool.hpp"

#include <mutex>

#include "bindings/actions.hpp"
#include "bindings/bindings.hpp"
#include "codec/wire_steps.hpp"

namespace simyard {
namespace {

using SlotArray = py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>;

py::bytes to_bytes(const Drawing& drawing) {
  return {reinterpret_cast<const char*>(drawing.shapes.data()),
          drawing.shapes.size() * sizeof(Shape)};
}

Slots to_slots(const SlotArray& slots) {
  return {slots.data(), static_cast<std::size_t>(slots.size())};
}

class PythonPool {
 public:
  PythonPool(const std::string& simulator, const py::dict& settings, std::size_t envs,
             std::uint64_t seed, std::uint64_t first_slot, std::size_t threads,
             std::optional<std::int64_t> max_steps)
      : pool_(make_pool(simulator, to_settings(settings),
                        {envs, seed, first_slot, threads, max_steps})),
        envs_(envs),
        step_(pool_->get_layout().step),
        final_step_(pool_->get_layout().final_step),
        actions_(pool_->get_spec().heads.size(), envs, pool_->get_spec().agents) {}

  // The mutex is still locked if this process was forked during another thread's call. The envs are
  // then partly updated, so they are leaked instead of destroyed.
  ~PythonPool() {
    if (!std::unique_lock(mutex_, std::try_to_lock)) static_cast<void>(pool_.release());
  }

  const Pool& get_pool() const { return *pool_; }

  py::list reset(std::optional<std::uint64_t> seed, py::handle out) {
    return collect_outputs(out, [&](Arrays memory) {
      call_without_gil([&] { pool_->reset(seed, memory); });
      return 0;
    });
  }

  // Inserts the output arrays into `result`, which stays empty if the step throws.
  void step(const py::list& actions, std::string_view paused, py::handle out,
            const py::list& result) {
    const py::list arrays = collect_outputs(out, [&](Arrays memory) {
      const auto& action_arrays = actions_.read(actions);
      return call_without_gil(
          [&] { return pool_->step(action_arrays, to_paused(paused), memory); });
    });
    if (PyList_SetSlice(result.ptr(), 0, 0, arrays.ptr()) != 0) throw py::error_already_set();
  }

  void set_codec(const BatchCodec& codec) {
    const auto lock = acquire_lock();
    wire_.emplace(*pool_, envs_, codec);
  }

  std::pair<std::size_t, py::bytes> step_encoded(std::string_view actions,
                                                 std::string_view paused) {
    const auto lock = acquire_lock();
    const std::size_t ended_count =
        call_without_gil([&] { return wire_.value().step(actions, to_paused(paused)); });
    const auto encode = [&](std::byte* data) { return wire_->encode(data); };
    return {ended_count, make_filled_bytes(wire_->get_max_bytes(), encode)};
  }

  std::pair<std::size_t, std::size_t> step_encoded_into(std::string_view actions,
                                                        std::string_view paused,
                                                        const py::buffer& buffer) {
    const auto lock = acquire_lock();
    const py::buffer_info view = buffer.request(/*writable=*/true);
    if (view.ndim != 1 || view.itemsize != 1 || view.strides[0] != 1)
      throw_error<UsageError>("buffer must be a contiguous array of bytes");
    const std::span wire(static_cast<std::byte*>(view.ptr), static_cast<std::size_t>(view.size));
    return call_without_gil([&] {
      const std::size_t ended_count = wire_.value().step_into(actions, to_paused(paused), wire);
      return std::pair(ended_count, wire_->encode(wire.data()));
    });
  }

  py::list restore(std::string_view snapshot, const SlotArray& slots,
                   std::optional<std::uint64_t> seed, std::optional<std::int64_t> max_steps,
                   py::handle out) {
    return collect_outputs(out, [&](Arrays memory) {
      call_without_gil(
          [&] { pool_->restore(snapshot, to_slots(slots), {seed, max_steps}, memory); });
      return 0;
    });
  }

  py::list sample() {
    const auto lock = acquire_lock();
    py::list arrays;
    const auto& memory = actions_.allocate(arrays);
    call_without_gil([&] { pool_->sample(memory); });
    return arrays;
  }

  py::bytes snapshot(const SlotArray& slots) {
    const auto lock = acquire_lock();
    return call_without_gil([&] { return pool_->snapshot(to_slots(slots)); });
  }

  py::bytes draw_frame(std::int64_t slot) {
    const auto lock = acquire_lock();
    return to_bytes(pool_->draw_frame(slot));
  }

  void select_final_frames(std::string_view flags) {
    const auto lock = acquire_lock();
    pool_->select_final_frames({reinterpret_cast<const std::uint8_t*>(flags.data()), flags.size()});
  }

  py::dict get_final_frames() {
    const auto lock = acquire_lock();
    py::dict drawings;
    for (const auto& [slot, drawing] : pool_->get_final_frames()) {
      drawings[py::int_(slot)] = to_bytes(drawing);
    }
    return drawings;
  }

  SamplerState get_sampler_state() {
    const auto lock = acquire_lock();
    return pool_->get_sampler_state();
  }

  void set_sampler_state(SamplerState state) {
    const auto lock = acquire_lock();
    pool_->set_sampler_state(state);
  }

 private:
  std::unique_lock<std::mutex> acquire_lock() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock)
      throw_error<UsageError>("another thread is using this env; give each thread its own");
    return lock;
  }

  // `fill` writes the step's arrays, and returns how many episodes ended.
  template <class Fill>
  py::list collect_outputs(py::handle out, const Fill& fill) {
    const auto lock = acquire_lock();
    py::list arrays;
    const std::size_t ended_count = fill(step_.provide_arrays(envs_, out, arrays));
    pool_->copy_final_steps(final_step_.provide_arrays(ended_count, py::none(), arrays));
    return arrays;
  }

  std::unique_ptr<Pool> pool_;
  std::size_t envs_;
  ArraySet step_, final_step_;
  ActionArrays actions_;
  std::optional<WireSteps> wire_;
  std::mutex mutex_;
};

}  // namespace

void bind_pool(py::module_& module) {
  using namespace py::literals;
  py::class_<PythonPool>(module, "Pool")
      .def(py::init<const std::string&, const py::dict&, std::size_t, std::uint64_t, std::uint64_t,
                    std::size_t, std::optional<std::int64_t>>(),
           "simulator"_a, "settings"_a, "num_envs"_a, "seed"_a, "first_slot"_a, "threads"_a,
           "max_steps"_a)
      .def_property_readonly("version",
                             [](PythonPool& self) { return self.get_pool().get_spec().version; })
      .def_property_readonly(
          "fields", [](PythonPool& self) { return self.get_pool().get_layout().get_fields(); })
      .def("reset", &PythonPool::reset)
      .def("step", &PythonPool::step)
      .def("set_codec", &PythonPool::set_codec)
      .def("step_encoded", &PythonPool::step_encoded)
      .def("step_encoded_into", &PythonPool::step_encoded_into)
      .def("sample", &PythonPool::sample)
      .def("snapshot", &PythonPool::snapshot)
      .def("restore", &PythonPool::restore)
      .def("draw_background",
           [](PythonPool& self) { return to_bytes(self.get_pool().draw_background()); })
      .def("draw_frame", &PythonPool::draw_frame)
      .def("select_final_frames", &PythonPool::select_final_frames)
      .def("get_final_frames", &PythonPool::get_final_frames)
      .def_property("sampler_state", &PythonPool::get_sampler_state,
                    &PythonPool::set_sampler_state);

  module.def("get_simulator_names", [] {
    std::vector<std::string> names;
    for (const auto& [name, factory] : get_simulator_registry()) names.push_back(name);
    return names;
  });
}

}  // namespace simyard
