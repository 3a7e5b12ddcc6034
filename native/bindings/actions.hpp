// Converts actions to the core's format: one int64 array [envs, agents] per head.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "bindings/arrays.hpp"
#include "core/action_validator.hpp"
#include "core/errors.hpp"

namespace simyard {

inline Paused to_paused(std::string_view bytes) {
  return {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

class ActionArrays {
 public:
  ActionArrays(std::size_t heads, std::size_t envs, std::size_t agents)
      : allocator_({"actions", Type::kInt64, {static_cast<int>(agents)}}),
        envs_(envs),
        memory_(heads) {}

  // Validates the arrays in `provided` and returns their data pointers. The caller keeps them
  // alive.
  const std::vector<std::int64_t*>& read(const py::list& provided) {
    if (provided.size() != memory_.size())
      throw_error<UsageError>("actions must have one array per head: expected ", memory_.size(),
                              ", got ", provided.size());
    for (std::size_t head = 0; head < memory_.size(); ++head) {
      const void* data = allocator_.check_array(provided[head], envs_, /*writable=*/false).data();
      memory_[head] = static_cast<std::int64_t*>(const_cast<void*>(data));
    }
    return memory_;
  }

  // Appends newly allocated arrays to `arrays`, and returns their data pointers.
  const std::vector<std::int64_t*>& allocate(py::list& arrays) {
    for (std::int64_t*& memory : memory_) {
      py::array array = allocator_.allocate(envs_);
      memory = static_cast<std::int64_t*>(array.mutable_data());
      arrays.append(std::move(array));
    }
    return memory_;
  }

 private:
  ArrayAllocator allocator_;
  std::size_t envs_;
  std::vector<std::int64_t*> memory_;
};

}  // namespace simyard
