// Allocates NumPy output arrays, or validates those that the caller provides.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <memory>
#include <vector>

#include "core/spec.hpp"

namespace simyard {

namespace py = pybind11;

template <class Function>
auto call_without_gil(const Function& function) {
  const py::gil_scoped_release released;
  return function();
}

py::dtype to_dtype(Type type);
Type from_dtype(const py::dtype& dtype);

// Requests huge pages for untouched memory. Faulting it in 4 kB pages takes longer than filling it.
void advise_huge_pages(void* memory, std::size_t bytes);

// Returns a new bytes object. `fill` runs without the GIL, writes up to `max_bytes` bytes, and
// returns the number written.
template <class Fill>
py::bytes make_filled_bytes(std::size_t max_bytes, const Fill& fill) {
  py::bytes buffer(nullptr, max_bytes);
  auto* memory = reinterpret_cast<std::byte*>(PyBytes_AS_STRING(buffer.ptr()));
  advise_huge_pages(memory, max_bytes);
  const std::size_t size = call_without_gil([&] { return fill(memory); });
  PyObject* bytes = buffer.release().ptr();
  if (size < max_bytes && _PyBytes_Resize(&bytes, size) != 0) throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(bytes);
}

// Allocates the arrays of one field. Large arrays reuse the memory of those that Python has
// released, because page faults on new memory take longer than the simulator's writes.
class ArrayAllocator {
 public:
  explicit ArrayAllocator(Field field);

  py::array allocate(std::size_t rows);
  // Returns `array`. Throws UsageError unless it is aligned and C-ordered, has the field's dtype
  // and shape and, if `writable` is set, is writable.
  py::array check_array(py::handle array, std::size_t rows, bool writable) const;

 private:
  struct BufferPool;

  Field field_;
  py::str name_;
  py::dtype dtype_;
  std::vector<Py_intptr_t> shape_;  // The row count is the first axis.
  std::size_t row_bytes_;
  std::shared_ptr<BufferPool> buffer_pool_;
  py::object empty_;  // A zero-row array is immutable, so all steps share one.

  friend class ArraySet;
};

// Provides the arrays of several fields, and their data pointers.
class ArraySet {
 public:
  explicit ArraySet(const std::vector<Field>& fields);

  // Appends one array per field to `arrays`: the entry with the field's name in `out` (a dict or
  // None) or else a new array. Returns their data pointers.
  const std::vector<std::byte*>& provide_arrays(std::size_t rows, py::handle out, py::list& arrays);

 private:
  void check_names(py::handle out) const;

  std::vector<ArrayAllocator> allocators_;
  std::vector<std::byte*> memory_;
};

}  // namespace simyard
