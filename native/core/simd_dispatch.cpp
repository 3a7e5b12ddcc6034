#include "core/simd_dispatch.hpp"

#include <algorithm>
#include <atomic>

#include "core/errors.hpp"

namespace simyard {
namespace {

std::atomic<bool> avx2_enabled = get_simd_levels().back() == "avx2";

}  // namespace

std::vector<std::string> get_simd_levels() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return {"baseline", "avx2"};
#endif
  return {"baseline"};
}

void set_simd_level(const std::string& name) {
  if (std::ranges::count(get_simd_levels(), name) == 0) {
    throw_error<UsageError>("this processor does not support the SIMD level '", name, "'");
  }
  avx2_enabled = name == "avx2";
}

bool use_avx2() { return avx2_enabled.load(std::memory_order_relaxed); }

}  // namespace simyard
