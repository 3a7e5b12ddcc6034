// Binds BatchedMcts together with its output arrays. An instance is not thread-safe.
#include <algorithm>

#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"
#include "mcts/batched_mcts.hpp"

namespace simyard {
namespace {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;

class PythonBatchedMcts {
 public:
  PythonBatchedMcts(const std::string& simulator, const py::dict& settings, std::size_t trees,
                    const py::dict& config, std::size_t thread_count)
      : mcts_(simulator, to_settings(settings), trees, search::SearchConfig(to_settings(config)),
              thread_count),
        memory_(ArraySet(mcts_.get_layout().step)
                    .provide_arrays(mcts_.get_max_rows(), py::none(), arrays_)) {}

  // Returns a copy of the list, so that the caller cannot release the arrays.
  py::list get_arrays() const { return py::list(py::tuple(arrays_)); }

  void init_roots(std::string_view snapshot, std::size_t trees, std::uint64_t seed,
                  std::uint64_t first) {
    call_without_gil([&] { mcts_.init_roots(snapshot, trees, seed, first, memory_); });
  }

  bool select_leaves() {
    return call_without_gil([&] { return mcts_.select_leaves(); });
  }

  void set_priors(const Floats& logits) {
    call_with_array(&search::BatchedMcts::set_priors, logits, mcts_.get_action_count());
  }
  void step_rollouts(const Floats& logits) {
    call_with_array(&search::BatchedMcts::step_rollouts, logits, mcts_.get_action_count());
  }
  void backup_values(const Floats& values) {
    call_with_array(&search::BatchedMcts::backup_values, values, 1);
  }

  // Returns the visit counts and mean returns of the root actions, each shaped [trees, actions].
  py::tuple get_root_stats() const {
    py::array_t<std::int32_t> visits({mcts_.get_root_count(), mcts_.get_action_count()});
    py::array_t<float> means({mcts_.get_root_count(), mcts_.get_action_count()});
    for (std::size_t index = 0; index < mcts_.get_root_count(); ++index) {
      using search::Tree;
      const Tree& tree = mcts_.get_tree(index);
      std::ranges::copy(tree.get_action_stats(Tree::kRoot, Tree::kReturnCount),
                        visits.mutable_data(index));
      std::ranges::copy(tree.get_action_stats(Tree::kRoot, Tree::kMeanReturn),
                        means.mutable_data(index));
    }
    return py::make_tuple(visits, means);
  }

 private:
  void call_with_array(void (search::BatchedMcts::*call)(const float*), const Floats& numbers,
                       std::size_t width) {
    if (static_cast<std::size_t>(numbers.size()) != mcts_.get_row_count() * width) {
      throw_error<UsageError>("the array must have ", mcts_.get_row_count(), " rows of ", width,
                              " values, but its size is ", numbers.size());
    }
    call_without_gil([&] { (mcts_.*call)(numbers.data()); });
  }

  search::BatchedMcts mcts_;
  py::list arrays_;
  std::vector<std::byte*> memory_;
};

}  // namespace

void bind_search(py::module_& module) {
  py::class_<PythonBatchedMcts>(module, "BatchedMcts")
      .def(py::init<const std::string&, const py::dict&, std::size_t, const py::dict&,
                    std::size_t>())
      .def_static("compute_tree_bytes",
                  [](int choices, const py::dict& config) {
                    return search::BatchedMcts::compute_tree_bytes(
                        choices, search::SearchConfig(to_settings(config)));
                  })
      .def_property_readonly("arrays", &PythonBatchedMcts::get_arrays)
      .def("init_roots", &PythonBatchedMcts::init_roots)
      .def("set_priors", &PythonBatchedMcts::set_priors)
      .def("select_leaves", &PythonBatchedMcts::select_leaves)
      .def("step_rollouts", &PythonBatchedMcts::step_rollouts)
      .def("backup_values", &PythonBatchedMcts::backup_values)
      .def("get_root_stats", &PythonBatchedMcts::get_root_stats);
}

}  // namespace simyard
