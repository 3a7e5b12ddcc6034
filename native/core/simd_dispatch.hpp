// Selects the instruction set at run time, so that one build uses AVX2 where it is available and
// still runs elsewhere.
#pragma once

#include <string>
#include <vector>

namespace simyard {

// Returns the SIMD levels that this processor supports, slowest first. The last is the default.
std::vector<std::string> get_simd_levels();
void set_simd_level(const std::string& name);
bool use_avx2();

namespace detail {

template <class Function>
[[gnu::flatten]] void run_baseline(const Function& function) {
  function();
}

#ifdef __x86_64__
template <class Function>
[[gnu::flatten, gnu::target("avx2,bmi,bmi2,popcnt")]] void run_avx2(const Function& function) {
  function();
}
#endif

}  // namespace detail

// Calls `function`, with all its callees inlined and compiled for the selected SIMD level.
template <class Function>
void dispatch_simd(const Function& function) {
#ifdef SIMYARD_SANITIZED  // Instrumenting two inlined copies takes minutes.
  function();
#else
#ifdef __x86_64__
  if (use_avx2()) return detail::run_avx2(function);
#endif
  detail::run_baseline(function);
#endif
}

}  // namespace simyard
