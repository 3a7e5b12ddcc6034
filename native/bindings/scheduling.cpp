#include "bindings/bindings.hpp"
#include "scheduling/annealer.hpp"
#include "scheduling/auction.hpp"

namespace simyard {
namespace {

using PlanPairs = std::vector<std::pair<int, scheduling::AgentMask>>;

PlanPairs to_pairs(const scheduling::Plan& plan) {
  PlanPairs pairs;
  for (const auto [task, coalition] : plan) pairs.emplace_back(task, coalition);
  return pairs;
}

scheduling::Plan to_plan(const PlanPairs& pairs) {
  scheduling::Plan plan;
  for (const auto& [task, coalition] : pairs) plan.push_back({task, coalition});
  return plan;
}

}  // namespace

void bind_scheduling(pybind11::module_& module) {
  namespace py = pybind11;
  using scheduling::Annealer, scheduling::Problem;
  using Positions = std::vector<scheduling::Position>;
  using Amounts = std::vector<std::vector<int>>;

  py::class_<Problem>(module, "SchedulingProblem")
      .def(py::init<Positions, std::vector<double>, Amounts, Positions, std::vector<double>,
                    Amounts>(),
           py::kw_only(), py::arg("homes"), py::arg("paces"), py::arg("skills"), py::arg("places"),
           py::arg("durations"), py::arg("needs"))
      .def("run_auction", [](const Problem& problem) { return to_pairs(run_auction(problem)); });

  py::class_<Annealer>(module, "ScheduleAnnealer")
      .def(py::init([](const Problem& problem, const PlanPairs& initial_plan, std::uint64_t seed,
                       int chain_index) {
             return Annealer(problem, to_plan(initial_plan), seed, chain_index);
           }),
           py::keep_alive<1, 2>())
      .def("run_iterations", &Annealer::run_iterations, py::call_guard<py::gil_scoped_release>())
      .def("get_best_makespan", &Annealer::get_best_makespan)
      .def("get_best_plan",
           [](const Annealer& annealer) { return to_pairs(annealer.get_best_plan()); });
}

}  // namespace simyard
