#include "bindings/bindings.hpp"
#include "core/errors.hpp"
#include "core/exports.hpp"
#include "core/simd_dispatch.hpp"
#include "core/snapshot.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace simyard {

namespace py = pybind11;

namespace {

// Raises glibc's thresholds for returning freed memory to the OS. Faulting large blocks back in
// costs more than using them.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // glibc's maximum.
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
}

py::list split_snapshot(std::string_view snapshot) {
  py::list records;
  for (Reader reader(snapshot); !reader.is_at_end();)
    records.append(py::bytes(reader.read_raw_record()));
  return records;
}

template <class Error>
void register_error_translator(const char* name) {
  static const char* const python_name = name;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      py::set_error(py::module_::import("simyard.errors").attr(python_name), error.what());
    }
  });
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  register_error_translator<OptionError>("OptionError");
  register_error_translator<ActionError>("ActionError");
  register_error_translator<SnapshotError>("SnapshotError");
  register_error_translator<UsageError>("UsageError");
  register_error_translator<ServiceError>("ServiceError");
  bind_spec(module);
  bind_pool(module);
  bind_action_validator(module);
  bind_codec(module);
  bind_memory_file(module);
  bind_polling_socket(module);
  bind_scheduling(module);
  bind_search(module);
  bind_snake_pose(module);
  module.def("split_snapshot", &split_snapshot);
  module.def("get_exported_definitions", [] { return get_exports().definitions; });
  module.def("get_exported_constants", [] { return get_exports().constants; });
  module.def("keep_freed_memory", &keep_freed_memory);
  module.def("get_simd_levels", &get_simd_levels);
  module.def("set_simd_level", &set_simd_level);
}

}  // namespace simyard
