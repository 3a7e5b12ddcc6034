// The passes of the fused window MLP. window_mlp.hpp describes the arguments. Each kernel runs all
// layers on one chunk of rows, which stays in the cache.
#pragma once

#include "kernels/window_mlp.hpp"

namespace simyard::kernels::SIMD_LEVEL {

void apply_window_mlp(const WindowMlpForward& pass);
void backpropagate_window_mlp(const WindowMlpBackward& pass);

}  // namespace simyard::kernels::SIMD_LEVEL
