// The functions that define the module simyard._native. src/simyard/_native.pyi is its type stub.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/settings.hpp"

namespace simyard {

Settings to_settings(pybind11::handle value);

void bind_spec(pybind11::module_& module);
void bind_pool(pybind11::module_& module);
void bind_action_validator(pybind11::module_& module);
void bind_codec(pybind11::module_& module);
void bind_memory_file(pybind11::module_& module);
void bind_polling_socket(pybind11::module_& module);
void bind_scheduling(pybind11::module_& module);
void bind_search(pybind11::module_& module);
void bind_snake_pose(pybind11::module_& module);

}  // namespace simyard
