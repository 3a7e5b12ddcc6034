// Binds Linux's sealed memory files (memfd). Python omits them if it was built with an old libc.
#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <string>

#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"

namespace simyard {
namespace {

int check_system_call(int result) {
  if (result >= 0) return result;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

#ifdef __linux__
constexpr int kSealFutureWrite = 0x10;  // F_SEAL_FUTURE_WRITE, which older headers lack.

int create_memory_file(const std::string& name) {
  return check_system_call(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
}

void seal_memory_file(int descriptor) {
  constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | kSealFutureWrite | F_SEAL_SEAL;
  check_system_call(fcntl(descriptor, F_ADD_SEALS, kSeals));
}
#else
int create_memory_file(const std::string&) {
  errno = ENOSYS;
  return check_system_call(-1);
}

void seal_memory_file(int) { create_memory_file(""); }
#endif

}  // namespace

void bind_memory_file(py::module_& module) {
  module.def("create_memory_file", &create_memory_file);
  module.def("seal_memory_file", &seal_memory_file);
}

}  // namespace simyard
