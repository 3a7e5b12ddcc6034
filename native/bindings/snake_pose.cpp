#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"
#include "simulators/snake/features.hpp"
#include "simulators/snake/pose.hpp"

namespace simyard {
namespace {

using Layers = py::array_t<std::uint8_t, py::array::c_style>;  // [envs, rows, columns]
using Poses = py::array_t<std::int64_t, py::array::c_style>;   // [envs, the fields of a Pose]
constexpr py::ssize_t kPoseFields = sizeof(egocentric::Pose) / sizeof(std::int64_t);

std::tuple<py::ssize_t, int, int> get_shape(const Layers& layers) {
  if (layers.ndim() != 3 || layers.shape(1) * layers.shape(2) == 0)
    throw py::value_error("boards must be [envs, rows, columns]");
  return {layers.shape(0), layers.shape(1), layers.shape(2)};
}

Poses compute_poses(const Layers& boards) {
  const auto [envs, rows, columns] = get_shape(boards);
  Poses poses({envs, kPoseFields});
  auto* out = reinterpret_cast<egocentric::Pose*>(poses.mutable_data());
  const py::gil_scoped_release released;
  for (py::ssize_t env = 0; env < envs; ++env)
    out[env] = egocentric::compute_pose(boards.data() + env * rows * columns, rows, columns);
  return poses;
}

Layers extract_windows(const Layers& layers, const Poses& poses, int radius,
                       std::uint8_t padding_value) {
  const auto [envs, rows, columns] = get_shape(layers);
  if (poses.size() != envs * kPoseFields || radius < 0)
    throw py::value_error("each board needs a pose, and the radius cannot be negative");
  egocentric::WindowExtractor window(rows, columns, radius);
  Layers windows({envs, py::ssize_t{window.get_cell_count()}});
  std::uint8_t* out = windows.mutable_data();
  const auto* pose = reinterpret_cast<const egocentric::Pose*>(poses.data());
  const py::gil_scoped_release released;
  for (py::ssize_t env = 0; env < envs; ++env)
    window.extract(layers.data() + env * rows * columns, pose[env], padding_value,
                   out + env * window.get_cell_count());
  return windows;
}

py::dict compute_window_features(const Layers& boards, int radius, bool uses_position) {
  const auto [envs, rows, columns] = get_shape(boards);
  if (radius < 0) throw py::value_error("the radius cannot be negative");
  egocentric::FeatureWriter writer(rows, columns, radius, uses_position);
  const py::ssize_t window_size = writer.get_window_size(), index_count = writer.get_index_count();
  py::dict features;
  const auto add_feature = [&]<class Element>(const char* name, Element*& data,
                                              std::vector<py::ssize_t> shape) {
    py::array_t<Element> array(std::move(shape));
    data = array.mutable_data();
    features[name] = array;
  };
  egocentric::FeatureRow row = {};
  add_feature("window", row.window, {envs, window_size});
  add_feature("embedding_indices", row.embedding_indices, {envs, index_count});
  add_feature("turns", row.turns, {envs, egocentric::kMoveCount});
  if (uses_position) {
    add_feature("free_space", row.free_space, {envs, 1});
    add_feature("head", row.head, {envs});
  }
  {
    const py::gil_scoped_release released;
    for (py::ssize_t env = 0; env < envs; ++env) {
      writer.write_features(boards.data() + env * rows * columns, row);
      row = {row.window + window_size, row.embedding_indices + index_count,
             row.turns + egocentric::kMoveCount, row.free_space + uses_position,
             row.head + uses_position};
    }
  }
  return features;
}

}  // namespace

void bind_snake_pose(py::module_& module) {
  module.def("compute_snake_poses", &compute_poses);
  module.def("extract_snake_windows", &extract_windows);
  module.def("compute_snake_features", &compute_window_features);
}

}  // namespace simyard
