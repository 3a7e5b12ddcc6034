// Binds gradient clipping and Adam's update of many parameters as one call.
#pragma once

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "bindings/kernels/arrays.hpp"
#include "kernels/adam.hpp"

namespace simyard::kernels {

class AdamStep {
 public:
  // A parameter's offset in the gradient, and its flat weights, moments and step count.
  using ParameterArrays = std::tuple<Index, py::array, py::array, py::array, py::array>;

  AdamStep(std::vector<ParameterArrays> arrays, Index gradient_size, double beta1, double beta2,
           float epsilon)
      : arrays_(std::move(arrays)),
        gradient_size_(gradient_size),
        beta1_(beta1),
        beta2_(beta2),
        epsilon_(epsilon) {
    for (const auto& [offset, weights, first_moments, second_moments, step_count] : arrays_) {
      const Index size = weights.size();
      if (offset < 0 || offset + size > gradient_size)
        throw_value_error("{} weights at offset {} exceed a gradient of size {}", size, offset,
                          gradient_size);
      parameters_.push_back({offset, size, view_matrix<float>("weights", weights, 1, size).data,
                             view_matrix<float>("first_moments", first_moments, 1, size).data,
                             view_matrix<float>("second_moments", second_moments, 1, size).data,
                             view_matrix<float>("step_count", step_count, 1, 1).data});
    }
  }

  // Updates the parameters in place, and returns the norm of `gradient` before clipping.
  double apply(py::array gradient, double learning_rate, double max_norm) {
    const float* values = view_matrix<const float>("gradient", gradient, 1, gradient_size_).data;
    const py::gil_scoped_release released;
    const KernelTable& kernels = get_kernel_table();
    const double norm = std::sqrt(kernels.sum_squares(values, gradient_size_));
    for (const Parameter& parameter : parameters_) {
      const double step_count = ++*parameter.step_count;
      kernels.apply_adam({parameter.size, values + parameter.offset, parameter.weights,
                          parameter.first_moments, parameter.second_moments,
                          float(max_norm / std::max(norm, max_norm)), float(beta1_), float(beta2_),
                          float(learning_rate / (1 - std::pow(beta1_, step_count))),
                          float(1 / std::sqrt(1 - std::pow(beta2_, step_count))), epsilon_});
    }
    return norm;
  }

 private:
  struct Parameter {
    Index offset, size;
    float *weights, *first_moments, *second_moments, *step_count;
  };

  std::vector<ParameterArrays> arrays_;  // keeps the memory of `parameters_` alive
  std::vector<Parameter> parameters_;
  Index gradient_size_;
  double beta1_, beta2_;
  float epsilon_;
};

inline void bind_adam(py::module_& module) {
  py::class_<AdamStep>(module, "AdamStep")
      .def(py::init<std::vector<AdamStep::ParameterArrays>, Index, double, double, float>())
      .def("apply", &AdamStep::apply);
}

}  // namespace simyard::kernels
